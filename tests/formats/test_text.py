import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.formats.raw_data import ColumnsError
from pointmend.formats.reading import read_scan

POINTS = [[1.5, -2.25, 3.0], [4.125, 5.5, -6.5], [0.5, 8.75, 9.25]]


def parse_text(tmp_path, text, name="scan.txt", columns=None):
    (tmp_path / name).write_bytes(text.encode())
    return read_scan(tmp_path / name, columns)


@settings(max_examples=250)
@given(
    dialect=st.sampled_from(
        [*((d, ".") for d in (" ", "   ", ",", ", ", ";", "\t", "|")), *((d, ",") for d in " ;\t")]
    ),
    names=st.sampled_from([None, ("X", "Y", "Z"), ("Easting", "Northing", "Height"), ("x[m]", "y (m)", "z[m]")]),
    order=st.permutations(range(3)),
    prefix=st.sampled_from(["", "//", "# "]),
    ids=st.sampled_from([None, "{}", "P{}"]),
    title=st.sampled_from(
        ["", "Survey of hall 3, 12 May 2021\n\n", "Scan 2021 05 12\n", "Job 12 14\n", "# 1 2 3\n", "\n"]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\n\n", "\r"]),
    bom=st.sampled_from(["", "\ufeff"]),
    trailing=st.booleans(),
)
def test_all_dialects_and_headers_yield_same_cloud(
    tmp_path, utm_cloud, dialect, names, order, prefix, ids, title, newline, bom, trailing
):
    delimiter, point = dialect
    order = order if names else range(3)
    lines = [prefix + delimiter.join((["id"] if ids else []) + [names[axis] for axis in order])] if names else []
    for number, row in enumerate(utm_cloud.world, 1):
        cells = ([ids.format(number)] if ids else []) + [f"{row[axis]:.3f}".replace(".", point) for axis in order]
        lines.append(delimiter.join(cells) + delimiter * trailing)
    cloud = parse_text(tmp_path, bom + (title + "\n".join(lines) + "\n").replace("\n", newline), "Größe 扫描.CSV")
    np.testing.assert_allclose(cloud.world, utm_cloud.world, rtol=0, atol=1e-5)
    assert (cloud.dropped, cloud.intensity, cloud.colors) == (0, None, None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pts", "3\n1.5 -2.25 3\n4.125 5.5 -6.5\n.5 8.75 9.25"),
        ("a.pts", "1.5 -2.25 3\n4.125 5.5 -6.5\n.5 8.75 9.25"),
        ("a.pts", "2\n1.5 -2.25 3\n4.125 5.5 -6.5\n1\n.5 8.75 9.25\n"),
        ("a.csv", '"x","y","z"\n"1,5","-2,25","3"\n"4,125","5,5","-6,5"\n"0,5","8,75","9,25"\n'),
        ("a.csv", ",x,y,z\n0,1.5,-2.25,3\n1,4.125,5.5,-6.5\n,,,\n2,5e-1,8.75,9.25\nTotal,6.125,12,5.75\n"),
        ("a.csv", "P,N,E,Z,D\n7,-2.25,1.5,3,old wall\nCP1,5.5,4.125,-6.5,\n9,8.75,.5,9.25,kerb\n"),
        ("a.csv", "x,y,z\nm,m,m\n1.5,-2.25,3\n4.125,5.5,-6.5\nx,y,z\n.5,8.75,9.25 # checked\n"),
        ("a.txt", "Point ID X Y Z\n5 1.5 -2.25 3\n5 4.125 5.5 -6.5\n5 .5 8.75 9.25\n"),
        ("a.asc", "//X Y Z Cloud index\n3\n1.5 -2.25 3 0\n4.125 5.5 -6.5 0\n.5 8.75 9.25 0\n"),
        ("a.csv", ",0,1,2\n0,1.5,-2.25,3.0\n1,4.125,5.5,-6.5\n2,.5,8.75,9.25\n"),
        ("a.csv", "0,1,2\n1.5,-2.25,3.0\n4.125,5.5,-6.5\n.5,8.75,9.25\n"),
        ("a.xyz", "17 1.5 -2.25 3.0\n4 4.125 5.5 -6.5\n90 .5 8.75 9.25\n"),
        ("a.csv", "Nr;Rechts;Hoch;Höhe\n1;1,5;-2,25;3\n2;4,125;5,5;-6,5\n3;0,5;8,75;9,25\n"),
    ],
)
def test_irregular_layouts_are_parsed(tmp_path, name, text):
    assert parse_text(tmp_path, text, name).world.tolist() == POINTS


@pytest.mark.parametrize("missing", ["nan", "inf", "", "NA", "#N/A", "#DIV/0!", "-1.#IND"])
@pytest.mark.parametrize("row", ["{},2.5,3.5\n", "1.5,{},3.5\n"])
@pytest.mark.parametrize("first", [True, False])
def test_missing_values_are_dropped_and_counted(tmp_path, missing, row, first):
    rows = "".join(",".join(map(str, point)) + "\n" for point in POINTS)
    cloud = parse_text(tmp_path, row.format(missing) + rows if first else rows + row.format(missing))
    assert (cloud.world.tolist(), cloud.dropped) == (POINTS, 1)


@pytest.mark.parametrize(
    "attributes",
    [("colors",), ("normals",), ("intensity",), ("intensity", "colors"), ("colors", "intensity", "normals")],
)
def test_unnamed_attributes_are_inferred_from_values(tmp_path, utm_cloud, attributes):
    np.savetxt(
        tmp_path / "a.xyz", np.column_stack([utm_cloud.world, *(getattr(utm_cloud, a) for a in attributes)]), "%.4f"
    )
    cloud = read_scan(tmp_path / "a.xyz")
    for name in ("colors", "normals", "intensity"):
        if name in attributes:
            np.testing.assert_allclose(getattr(cloud, name), getattr(utm_cloud, name), atol=1e-4)
        else:
            assert getattr(cloud, name) is None


def test_integer_coordinates_are_not_parsed_as_ids(tmp_path):
    cloud = parse_text(tmp_path, "".join(f"{x} {y} 0.5 7\n" for y in range(2) for x in range(400)))
    assert cloud.world[401].tolist() == [1, 1, 0.5]


@pytest.mark.parametrize(
    ("text", "cause", "columns", "first"),
    [
        ("1,5,2,25,3,0\n4,5,5,5,6,5\n", "decimal marks", "x,y,z", [1, 5, 2]),
        ("t,a,b,c,q\n.1,1.5,2.5,3.5,.9\n", "does not name x, y and z", ",x,y,z", [1.5, 2.5, 3.5]),
        ("2 1.5 2.5 3.5\n2 4.5 5.5 6.5\n", "first column", "label,z,y,x", [3.5, 2.5, 1.5]),
        ("x,y,z\n1,1.5,2.5,3.5\n", "3 names and its rows have 4", "id,x,y,z", [1.5, 2.5, 3.5]),
        ("x,y,z,x,y,z\n1.5,2.5,3.5,4.5,5.5,6.5\n", "twice", ",,,x,y,z", [4.5, 5.5, 6.5]),
    ],
)
def test_ambiguous_columns_require_names(tmp_path, text, cause, columns, first):
    with pytest.raises(ColumnsError, match=cause) as error_info:
        parse_text(tmp_path, text)
    assert error_info.value.path == tmp_path / "scan.txt"
    assert parse_text(tmp_path, text, columns=columns.split(",")).world[0].tolist() == first


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "1.5 2 3\n4.5 5 6\n7.5 8", "line 3 has 2 values"),
        ("a.xyz", "1.5 2 3\n4.5 5 6 7.5 8 9\n1.5 2 3\n", "line 2 has 6 values"),
        ("a.xyz", "1.5 2 3m\n4.5 5 6\n7.5 8 9\n", "line 1 has '3m'"),
        ("a.csv", "1,5;2;3\n1.234,5;5;6\n7,5;8;9\n", "line 2 has '1.234,5'"),
        ("a.pts", "5\n1 2 3\n4 5 6\n", "2 of its 5 points"),
        ("a.pts", "1\n1 2 3\n4 5 6\n7 8 9\n", "count line"),
        ("a.csv", "lat,lon,alt\n48.1,11.5,520.0\n", "latitude"),
        ("a.csv", "x,y,z\n", "no rows"),
        ("a.csv", "x;y;z\n1.159;2.495;1.457\n1.230;2.377;905\n", "thousands marks"),
        ("a.tsv", "x\ty\tz\nabout 1.5\t2.5\t3.5\n4.5\t5.5\t6.5\n7.5\t8.5\t9.5\n", "line 2 has"),
        ("a.xyz", "nan nan nan\n", "no finite points"),
        ("a.txt", "1\0 \0002\0 \0003\0", "UTF-8"),
    ],
)
def test_invalid_text_error_names_cause(tmp_path, name, text, cause):
    with pytest.raises(PointmendError, match=f"{name}: .*{cause}"):
        parse_text(tmp_path, text, name)


@pytest.mark.parametrize(
    ("row", "irregular_row", "expected"),
    [
        ("1.500000 2.500000 3.500000 \n", "", 0),
        ("1.500000 2.500000 3.500000\n", "\n# second part\n1.5  2.5  3.5\n", 1),
        ("1,500000;2,500000;3,500000\r\n", "", 0),
        ("1,500000;2,500000;3,500000\n", "1.001,5;2,5;3,5\n", "line 90001"),
        ("1.500000 2.500000 3.500000\n", "1.5 2.5\n", "line 90001"),
        ("1.500000 2.500000 3.500000\n", "1.5 2.5 3.5 4.5\n", "line 90001"),
    ],
)
def test_large_files_are_validated_like_small_files(tmp_path, row, irregular_row, expected):
    text = row * 90_000 + irregular_row + row + "\n"
    if isinstance(expected, str):
        with pytest.raises(PointmendError, match=expected):
            parse_text(tmp_path, text)
    else:
        cloud = parse_text(tmp_path, text, "[a].txt")
        assert len(cloud) == 90_001 + expected
        assert (cloud.world == [1.5, 2.5, 3.5]).all()


@pytest.mark.parametrize("ids", ["p{}", "{}"])
@pytest.mark.parametrize(
    "titles", [("Total",), ("",), ("Σ",), ("Summe", "Mittelwert"), ("Grand Total", "Average", "Max")]
)
def test_summary_rows_are_dropped(tmp_path, utm_cloud, ids, titles):
    world = utm_cloud.world
    rows = [(ids.format(number), point) for number, point in enumerate(world)]
    rows += zip(titles, (world.sum(axis=0), world.mean(axis=0), world.max(axis=0)), strict=False)
    text = "name,x,y,z\n" + "".join(f"{name},{x:.3f},{y:.3f},{z:.3f}\n" for name, (x, y, z) in rows)
    np.testing.assert_allclose(parse_text(tmp_path, text).world, world, rtol=0, atol=1e-5)


def test_ragged_rows_require_names(tmp_path):
    rows = "".join(f"{n} {x} {y} {z} 9 8 7 .5{' 3 17' * (2 + n % 3)}\n" for n, (x, y, z) in enumerate(POINTS * 4))
    with pytest.raises(ColumnsError, match="differ in length"):
        parse_text(tmp_path, rows)
    assert parse_text(tmp_path, rows, columns=["id", *"xyz"]).world.tolist() == POINTS * 4
    header = "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"
    cloud = parse_text(tmp_path, f"# 3D point list:\n{header}# Number of points: 12, mean track length: 3.1\n{rows}")
    assert (cloud.world.tolist(), cloud.colors[0].tolist()) == (POINTS * 4, [9, 8, 7])
