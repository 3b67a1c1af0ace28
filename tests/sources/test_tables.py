"""The label-table reader, without a pipeline."""

import gzip
import io
import json
import pickle
import random
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.table_cases import table_cases
from transforms.errors import InputError, JobError
from transforms.sources.tables import TableOptions, inspect_table, read_table
from transforms.sources.tables.model import SAMPLE_ROWS

PLAIN = "path,label\na.jpg,cat\nb.jpg,dog\n"
PETS = [("a.jpg", ["cat"]), ("b.jpg", ["dog"])]
BOTH = [("a.jpg", ["cat"]), ("b.jpg", ["cat", "dog"])]
RECORDS = [{"path": "a.jpg", "label": "cat"}, {"path": "b.jpg", "label": "dog"}]
LONG = "path,label\n" + "a.jpg,cat\n" * (SAMPLE_ROWS + 1)


def load(data, **options):
    data = data.encode() if isinstance(data, str) else data
    table = inspect_table(lambda: io.BytesIO(data), "pets.csv", TableOptions(**options))
    table = pickle.loads(pickle.dumps(table))
    return table, [row for batch in read_table(lambda: io.BytesIO(data), table) for row in batch.to_pylist()]


def labels(data, **options):
    return [(row["name"], row["labels"]) for row in load(data, **options)[1]]


def assert_refused(data, words, **options):
    with pytest.raises(InputError) as caught:
        load(data, **options)
    assert [word for word in ["pets.csv", *words] if word not in str(caught.value)] == [], caught.value


def parquet(**columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def xlsx(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


SHEET = [["path", "label"], ["a.jpg", "cat"], ["b.jpg", "dog"]]
SAME_AS_PLAIN = {
    **{code: PLAIN.encode(code) for code in ("utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")},
    "gzip": gzip.compress(PLAIN.encode()),
    "pipes": PLAIN.replace(",", "|"),
    "cr": PLAIN.replace("\n", "\r"),
    "declared": "sep=;\na.jpg;cat\nb.jpg;dog\n",
    "spaced": "a.jpg cat\nb.jpg   dog\n",
    "spaced label first": "cat a.jpg\ndog b.jpg\n",
    "spaced commented header": "# file label\na.jpg cat\nb.jpg dog\n",
    "comments": "# file, label and so on\npath,label\na.jpg,cat\n# later, more\nb.jpg,dog\n",
    "export details": "File,pets.xlsx\nName,Ann\n\n" + PLAIN,
    "title without header": "Image labels\na.jpg,cat\nb.jpg,dog\n",
    "trailing columns": PLAIN.replace("\n", ",,\n"),
    "joined files": "path,label\na.jpg,cat\n\ufeffPath,Label\nb.jpg,dog\n",
    "footer": PLAIN + "Total,2\nMade by Ann\n",
    "notes left off": "path,label,notes\na.jpg,cat\nb.jpg,dog\n",
    "metadata": "id,url,file,width,Class\n1,http://x/1.jpg,a.jpg,3,cat\n2,http://x/2.jpg,b.jpg,4,dog\n",
    "path by content": "label,thing\ncat,a.jpg\ndog,b.jpg\n",
    "path as index": ",label\na.jpg,cat\nb.jpg,dog\n",
    "saved index": "Unnamed: 0,path,animal\n0,a.jpg,cat\n1,b.jpg,dog\n",
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=1),
    "parquet": parquet(path=["a.jpg", "b.jpg"], animal=["cat", "dog"], __index_level_0__=[4, 2]),
    "xlsx": xlsx(about=[["Made in May"]], pets=[["Pets"], [], *SHEET]),
}


@pytest.mark.parametrize("name", table_cases())
def test_usual_tables(name):
    data, answer = table_cases()[name]
    if isinstance(answer, list):
        assert_refused(data, answer)
    else:
        assert {path.lstrip(".\\/").removesuffix(".jpg") + ".jpg": names for path, names in labels(data)} == answer


@pytest.mark.parametrize("name", SAME_AS_PLAIN)
def test_other_ways_to_save_one_table(name):
    assert labels(SAME_AS_PLAIN[name]) == PETS


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("path,cat,dog\na.jpg,yes,No\nb.jpg,Y,y\n", {}),
        (",cat,dog\na.jpg,1,0\nb.jpg,1,1\nTotal,2,1\n", {}),
        ("path,width,dog,cat\na.jpg,64,0,1\nb.jpg,32,1,1\n", {}),
        ("2\ncat dog\na.jpg  1 -1\nb.jpg  1  1\n", {}),
        ("path,cat,dog\na.jpg,1,\nb.jpg,-1.0,1\n", {"label_values": "blank=0,-1=1"}),
        ("path,cat,dog,sex\na.jpg,x,,male\nb.jpg,x,x,male\n", {"label_values": "x=1,=0", "label_columns": ("2", "3")}),
        ("path,tags\na.jpg,['cat']\nb.jpg,\"['dog', 'cat', 'dog']\"\n", {}),
        ("path,tags\na.jpg,['cat']\nb.jpg,['dog' 'cat']\n", {}),
        ("path,tags\na.jpg,cat\nb.jpg,dog | cat|\n", {"label_separator": "|"}),
        ("a.jpg,cat\nb.jpg,dog  cat\n", {"label_separator": " "}),
        ('{"file":"a.jpg","labels":["cat"]}\n{"file":"b.jpg","labels":["dog","cat"]}', {}),
        (parquet(path=["a.jpg", "b.jpg"], labels=[["cat"], ["dog", "cat"]]), {}),
        (parquet(path=["a.jpg", "b.jpg"], cat=[True, True], dog=[0, 1]), {}),
    ],
    ids=range(13),
)
def test_multi_label(data, options):
    assert labels(data, **options) == BOTH
    assert load(data, **options)[0].multi_label


READINGS = {
    "spaces in names": ("my  cat.jpg 3\nb.jpg 0\n", {}, [("my  cat.jpg", ["3"]), ("b.jpg", ["0"])]),
    "one flag": ("path,sick\na.jpg,0\nb.jpg,1\n", {}, [("a.jpg", ["0"]), ("b.jpg", ["1"])]),
    "blank": ("path,label\na.jpg,\nb.jpg,cafe\u0301\n", {}, [("a.jpg", None), ("b.jpg", ["café"])]),
    "no class": ("path,tags\na.jpg,\nb.jpg,[]\n", {}, [("a.jpg", []), ("b.jpg", [])]),
    "bare ids": ("01,cat\n02,dog\n03,cat\n", {}, [("01", ["cat"]), ("02", ["dog"]), ("03", ["cat"])]),
    "class like a header": ("a,photo\nb,map\nc,photo\n", {}, [("a", ["photo"]), ("b", ["map"]), ("c", ["photo"])]),
    "joined ids": ("id,label\na,cat\nid,label\nb,dog\n", {}, [("a", ["cat"]), ("b", ["dog"])]),
    "by number": ("a.jpg,red,cat\nb.jpg,tan,dog\n", {"label_columns": ("3",)}, PETS),
    "loose flag": ("path,Pet Kind,x\na.jpg,cat,p\nb.jpg,dog,q\n", {"label_columns": ("pet_kind",)}, PETS),
    "odd header": ("kuva,laji\na.jpg,cat\nb.jpg,dog\n", {"path_column": "kuva"}, PETS),
    "two words": ("a.jpg,hot dog\nb.jpg,dog\n", {}, [("a.jpg", ["hot dog"]), ("b.jpg", ["dog"])]),
    "as typed": ("path,label\na.jpg,cat|dog\n", {"label_separator": "none"}, [("a.jpg", ["cat|dog"])]),
    "numbers": (xlsx(s=[["id", "label"], [12, 3.0], [13, "007"]]), {}, [("12", ["3"]), ("13", ["007"])]),
}


@pytest.mark.parametrize("name", READINGS)
def test_readings(name):
    data, options, answer = READINGS[name]
    assert labels(data, **options) == answer


REFUSALS = {
    "empty": ("", ["empty"]),
    "header only": ("path,label\n", ["no data"]),
    "unclosed quote": (PLAIN + 'c.jpg,"cat\nd.jpg,dog\n', ["line 4", "quote"]),
    "cut in a name": (PLAIN + "c.j", ["line 4"]),
    "coco": ('{"images": [{"id": 1}], "annotations": []}', ["COCO"]),
    "unnamed flags": ("a.jpg,1,0\nb.jpg,0,1\n", ["--label_columns 2 or --label_columns 2,3"]),
    "long row": (PLAIN + "c.jpg,cat,dog\n", ["line 4"]),
    "short row": ("path,label,width\na.jpg,cat,3\nb.jpg,4\n", ["line 3"]),
    "no path": (PLAIN + ",cat\nc.jpg,dog\n", ["line 4", "no path"]),
    "changed header": (PLAIN + "path,class\nc.jpg,cat\n", ["line 4", "header"]),
    "swapped header": (PLAIN + "label,path\ncat,c.jpg\n", ["line 4", "header"]),
    "id like a header": ("id,animal\na,cat\nphoto,owl\nb,cat\n", ["line 2", "line 3"]),
    "header or image": ("kuva,laji\na.jpg,cat\nb.jpg,dog\n", ["line 1", "--path_column"]),
    "two paths": ("left,right,label\na.jpg,b.jpg,cat\n", ["left", "right", "--path_column"]),
    "same name twice": ("path,label,label\na.jpg,cat,dog\n", ["'2'", "'3'", "--label_columns"]),
    "same flag twice": ("path,cat,cat\na.jpg,1,0\n", ["Rename"]),
    "flags or names": ("path,kind,cat,dog\na.jpg,pet,1,0\n", ["kind", "cat,dog"]),
    "unnamed splits": ("path,label,x\na.jpg,cat,train\nb.jpg,dog,test\n", ["--split_column"]),
    "three values": ("path,cat,dog\na.jpg,1,0\nb.jpg,-1,1\n", ["line 3", "--label_values"]),
    "blank flag": ("path,cat,dog\na.jpg,1,0\nb.jpg,,1\n", ["line 3", "blank=0"]),
    "several names": (PLAIN + "c.jpg,cat;dog\n", ["line 4", "--label_separator ';'", "--label_separator none"]),
    "tags": ("id,tags\na,clear primary\nb,haze primary\nc,cloudy\n", ["--label_separator ' '"]),
    "two spellings": (PLAIN + "c.jpg,Cat\n", ["'cat'", "'Cat'"]),
    "flag list": ("path,label\na.jpg,[0 1 0]\n", ["flag for each class"]),
    "cyrillic": ("path,label\na.jpg,кот\n".encode("cp1251"), ["line 2", "UTF-8"]),
    "two encodings": ((PLAIN + "c.jpg,café\n").encode() + b"d.jpg,caf\xe9\n", ["line 4", "line 5"]),
    "cut json": (json.dumps(RECORDS)[:-1], ["cut short"]),
    "cut gzip": (gzip.compress(PLAIN.encode())[:-6], ["damaged"]),
    "two sheets": (xlsx(train=SHEET, test=SHEET), ["train", "test"]),
    "formula": (xlsx(s=[*SHEET, ["c.jpg", "=B2"]]), ["B4"]),
    "late list": (LONG + "b.jpg,['dog']\n", [f"line {SAMPLE_ROWS + 3}"]),
    "late names": (LONG + "b.jpg,cat|dog\n", ["--label_separator"]),
    "late column": ("path,cat,dog\n" + "a.jpg,1,\n" * SAMPLE_ROWS + "b.jpg,,1\n", ["--label_columns"]),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(name):
    assert_refused(*REFUSALS[name])


@pytest.mark.parametrize(
    ("data", "option", "value"),
    [
        (PLAIN, "label_values", "blank=0"),
        (PLAIN, "group_column", "patient"),
        (PLAIN, "label_columns", ("path",)),
        (PLAIN, "label_separator", ""),
        ("path,cat,dog\na.jpg,1,0\n", "label_separator", "|"),
        ("path,cat,dog\na.jpg,1,0\n", "label_values", "blank=2"),
    ],
)
def test_options_that_cannot_apply(data, option, value):
    assert_refused(data, [f"--{option}"], **{option: value})


def test_splits_groups_lines_and_description():
    data = 'path,label,Split,who,notes\na.jpg,cat,train,p1,"x\ny"\n\nb.jpg,dog,,,\n'
    table, rows = load(data, group_column="WHO")
    assert [(row["split"], row["group"], row["line"]) for row in rows] == [("train", "p1", 2), ("", None, 5)]
    assert (table.multi_label, table.flag_classes) == (False, ())
    assert table.describe()[-3:] == ["split column: 'Split'", "group column: 'who'", "unused columns: 'notes'"]


def test_encoding_is_settled_by_a_late_byte():
    assert labels((LONG + "b.jpg,café\n").encode("cp1252"))[-1] == ("b.jpg", ["café"])


def test_rows_stream_in_batches():
    data = ("path,label\n" + "a.jpg,cat\n" * 60_000).encode()
    stream = io.BytesIO(data)
    batches = read_table(lambda: stream, inspect_table(lambda: io.BytesIO(data), "t", TableOptions()))
    assert len(next(batches)) == 50_000
    assert stream.tell() < len(data)
    assert [len(batch) for batch in batches] == [10_000]


@pytest.mark.parametrize("name", ["cr", "gzip", "json array", "parquet", "xlsx"])
def test_storage_errors_pass_through(name):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if size not in (2, 4096):
                raise JobError("storage is down")
            return super().read(size)

        read1 = read

    data = SAME_AS_PLAIN[name]
    with pytest.raises(JobError):
        inspect_table(lambda: Failing(data.encode() if isinstance(data, str) else data), "t", TableOptions())


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 8])] = rng.choice([rng.randbytes(1), b"", b'"', b",", b"\n", b"[", b"#"])
    return bytes(data)


def test_mutated_tables_are_read_or_refused():
    rng = random.Random(0)
    for data in [*SAME_AS_PLAIN.values(), *(data for data, _ in table_cases().values())]:
        data = data.encode() if isinstance(data, str) else data
        for _ in range(30):
            try:
                assert all(name for name, _ in labels(mutated(data, rng)))
            except InputError as error:
                # Plain text has no parser that may fail obscurely, so such a cause would be a bug of ours.
                assert not data.isascii() or b"\0" in data or "is not a table" not in str(error)


def test_workbooks_with_mutated_xml_are_read_or_refused():
    rng = random.Random(0)
    source = zipfile.ZipFile(io.BytesIO(xlsx(pets=SHEET)))
    for victim in source.namelist() * 3:
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as target:
            for name in source.namelist():
                target.writestr(name, mutated(source.read(name), rng) if name == victim else source.read(name))
        try:
            assert labels(out.getvalue())
        except InputError as error:
            assert "pets.csv" in str(error)
