"""The forms in which files store a mesh's texture."""

import io

import numpy as np

from pointmend.geometry.cloud import Mesh, Texture


def split_at_seams(faces: np.ndarray, texture: Texture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (V,) source indices and (V, 2) coordinates of vertices that have one UV each, and their faces."""
    rows = np.column_stack([faces.ravel(), texture.uv.reshape(-1, 2)])
    unique, inverse = np.unique(rows, axis=0, return_inverse=True)
    return unique[:, 0].astype(np.intp), unique[:, 1:], inverse.reshape(-1, 3)


def encode_png(texture: Texture) -> bytes:
    from PIL import Image

    Image.fromarray(texture.image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def encode_obj(
    mesh: Mesh, texture: Texture, digits: int, comment: str, material_name: str, image_name: str
) -> tuple[str, bytes, bytes]:
    """Return the contents of the OBJ, MTL and PNG files. Faces index UVs separately, so the mesh stays closed."""
    _, uv, uv_faces = split_at_seams(mesh.faces, texture)
    buffer = io.StringIO()
    buffer.write(f"# {comment}\nmtllib {material_name}\n")
    np.savetxt(buffer, mesh.world, "v" + f" %.{digits}f" * 3)
    np.savetxt(buffer, uv * (1, -1) + (0, 1), "vt %.6f %.6f")  # OBJ's origin is at the bottom left
    buffer.write("usemtl scanned\n")
    np.savetxt(buffer, np.stack([mesh.faces, uv_faces], axis=2).reshape(-1, 6) + 1, "f" + " %d/%d" * 3)
    material = f"newmtl scanned\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {image_name}\n"
    return buffer.getvalue(), material.encode(errors="surrogateescape"), encode_png(texture)
