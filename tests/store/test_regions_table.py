import pandas as pd

from segcore.store.region_table import write_regions
from segcore.store.tables import read_table


def test_differing_tables_join_by_column_name(tmp_path):
    contents = {
        '=a,"b".png': "label,mean_1,min_1\n1,2.5,2\n2,3.5,3\n",
        "empty.png": "\ufefflabel,mean_1,min_1\n",
        "stack.tif": "plane,z,label,mean_DAPI,min_DAPI\r\n3,3,1,7.0,6",
        "edited.png": "label;mean_1\n1;2,5\n",
    }
    files = [(image, "m", tmp_path / f"{index}.csv") for index, image in enumerate(contents)]
    for image, _, path in files:
        path.write_text(contents[image], newline="")
    files.insert(4, ("failed.png", "m", tmp_path / "absent.csv"))
    assert write_regions(tmp_path / "regions.csv", files) == [files[3][2]]
    table = read_table(tmp_path / "regions.csv")
    assert ",".join(table) == "image,method,plane,z,label,mean_1,min_1,mean_DAPI,min_DAPI"
    assert table["image"].tolist() == ['=a,"b".png'] * 2 + ["stack.tif"]
    assert table.fillna(-1)[["z", "mean_1", "mean_DAPI"]].to_numpy().tolist() == [
        [-1, 2.5, -1],
        [-1, 3.5, -1],
        [3, -1, 7],
    ]
    assert pd.read_csv(tmp_path / "regions.csv")["image"][0].startswith("./=")
