from pathlib import Path

import pytest

import ina_async as ina
from ina_async.examples.housing.dataset import load_dataset, load_unlabelled_rows
from ina_async.examples.housing.target import Task, get_classes

CLEAN_CSV = Path(__file__).with_name("clean.csv").read_text(encoding="utf-8")


def load_from_text(text, **options):
    Path("data.csv").write_text(text, encoding="utf-8", newline="")
    return load_dataset(Path("data.csv"), options.pop("target", None), **options)


def format_prices(format_price):
    header, *lines = CLEAN_CSV.splitlines()
    cells = (line.rpartition(",") for line in lines)
    return "\n".join(
        [header, *(f"{other_cells},{format_price(int(price))}" for other_cells, _, price in cells)]
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", " | "),
        "House sales,,,,\n\n" + CLEAN_CSV + ",,,,\n\n",
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("SalePrice", "sale_price"),
        CLEAN_CSV + "61,1000,0.5,A,n/a\n",
        format_prices(lambda price: f'"${price:,}"'),
    ],
    ids=[
        "windows",
        "decimal_comma",
        "pipes",
        "title",
        "trailing_delimiter",
        "target_spelling",
        "unlabelled",
        "dollars",
    ],
)
def test_formatting_variants_load_the_same_data_as_the_clean_file(text):
    assert load_from_text(text).compute_digest() == load_from_text(CLEAN_CSV).compute_digest()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN_CSV.replace(",937,", ",about 937,"), {}, "line 3, column 'Area': 'about 937'"),
        (CLEAN_CSV + "Total,,,,999\n", {}, "line 62.*summary"),
        (CLEAN_CSV + "1,2\n", {}, "line 62: 2 cells, but the header has 5"),
        (CLEAN_CSV.replace("Rate", "area"), {}, "used twice"),
        (CLEAN_CSV, {"target": "zone", "task": Task.REGRESSION}, "target 'Zone' is categorical"),
        (CLEAN_CSV, {"target": "cost"}, "no column 'cost'"),
        (format_prices(lambda price: f'"{price:,}"').replace(".", ""), {}, "--decimal"),
        ("", {}, "no columns"),
    ],
    ids=[
        "text",
        "total",
        "ragged",
        "duplicate_name",
        "text_target",
        "missing_target",
        "ambiguous",
        "empty",
    ],
)
def test_invalid_or_ambiguous_file_is_rejected_with_the_cause(text, options, message):
    with pytest.raises(ina.InaError, match=message):
        load_from_text(text, **options)


def insert_column(name, create_cell):
    header, *lines = CLEAN_CSV.splitlines()
    rows = (f"{create_cell(index)},{line}" for index, line in enumerate(lines))
    return "\n".join([f"{name},{header}", *rows])


@pytest.mark.parametrize(
    ("name", "create_cell", "is_feature"),
    [
        ("Where", lambda row: f"{row + 12} Mill Lane", False),
        ("Where", lambda row: f"{row + 12} {['HIGH ST', 'rue de Lille'][row % 2]}", False),
        ("Where", lambda row: f"{row + 12} {'abcdefghij'[row % 10]} street", False),
        ("Line", lambda row: row, False),
        ("No.", lambda row: row + 500, False),
        ("Year", lambda row: row + 1950, True),
        ("Heat", lambda row: row + 15, True),
        ("week_of_sale", lambda row: row + 1, True),
    ],
)
def test_addresses_and_counters_are_identifiers_and_years_are_not(name, create_cell, is_feature):
    dataset = load_from_text(insert_column(name, create_cell))
    assert (name in dataset.features, name in dataset.identifier_names) == (
        is_feature,
        not is_feature,
    )
    assert load_from_text(
        insert_column(name, create_cell), categorical=[name]
    ).identifier_names == ["Id"]


@pytest.mark.parametrize("unit", ["sq ft", "Sq Ft", "Square Feet", "m²", "Acres"])
def test_measurement_with_a_unit_is_not_excluded_as_an_address(unit):
    with pytest.raises(ina.InaError, match="line 2, column 'Plot'"):
        load_from_text(insert_column("Plot", lambda row: f"{row + 100} {unit}"))


@pytest.mark.parametrize(
    ("training_cells", "prediction_cells", "expected"),
    [
        (["1.200", "2,5"], ["1.200"], [1200]),
        (["1,200", "2.5"], ["1,200"], [1200]),
        (["1.200", "2.5"], ["1.200"], [1.2]),
        (["1200", "2.5"], ["1.200", "2,5"], [1200, 2.5]),
        (["1.200", "3"], ["1.200", "2,5"], "'2,5' is not a valid number"),
        (["1200", "3"], ["1,200"], "--decimal"),
    ],
)
def test_prediction_file_uses_the_training_files_decimal_mark(
    training_cells, prediction_cells, expected
):
    dataset = load_from_text(
        "Area\tSalePrice\n" + "".join(f"{area}\t5\n" for area in training_cells * 10)
    )
    Path("new.csv").write_text("Area\tId\n" + "".join(f"{area}\t1\n" for area in prediction_cells))
    if isinstance(expected, str):
        with pytest.raises(ina.InaError, match=expected):
            load_unlabelled_rows(Path("new.csv"), dataset, None)
    else:
        assert list(load_unlabelled_rows(Path("new.csv"), dataset, None)[0]["Area"]) == expected


def load_with_target(cells, **options):
    text = insert_column("Kind", lambda row: cells[row % len(cells)])
    return load_from_text(text, target="Kind", **options)


@pytest.mark.parametrize(
    ("cells", "options", "expected_classes"),
    [
        (["0", "1", "1.0", "NA"], {}, ["0", "1"]),
        (["1", "-1"], {}, ["-1", "1"]),
        (["TRUE", "FALSE"], {}, ["FALSE", "TRUE"]),
        (["none", "mild", "severe", ""], {}, ["mild", "none", "severe"]),
        (["2", "10", "1"], {"task": Task.CLASSIFICATION}, ["1", "2", "10"]),
        (["1", "2", "3+"], {"categorical": ["Kind"]}, ["1", "2", "3+"]),
        (["0", "1"], {"task": Task.REGRESSION}, []),
        (["0.5", "1", "1.5", "none"], {}, []),
    ],
)
def test_target_is_a_class_or_a_quantity(cells, options, expected_classes):
    assert get_classes(load_with_target(cells, **options).target) == expected_classes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3"], "--task classification or --task regression"),
        (["yes"], "has 1 distinct values"),
        ([f"name{index}" for index in range(60)], "classes that repeat"),
    ],
)
def test_ambiguous_or_unusable_target_is_rejected(cells, message):
    with pytest.raises(ina.InaError, match=message):
        load_with_target(cells)
