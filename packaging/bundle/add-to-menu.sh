#!/bin/sh
# Puts this bundle in your applications menu and on your path. Run it again after moving the bundle.
set -eu
bundle=$(cd "$(dirname "$0")" && pwd)
data=${XDG_DATA_HOME:-$HOME/.local/share}
mkdir -p "$HOME/.local/bin" "$data/applications" "$data/icons/hicolor/scalable/apps"
ln -sf "$bundle/pointmend" "$HOME/.local/bin/pointmend"
cp "$bundle/pointmend.svg" "$data/icons/hicolor/scalable/apps/"
# A desktop's path may lack ~/.local/bin.
{
    grep -v '^Exec=' "$bundle/pointmend.desktop"
    printf 'Exec="%s" %%f\n' "$HOME/.local/bin/pointmend"
} >"$data/applications/pointmend.desktop"
echo "Pointmend is in your applications menu."
