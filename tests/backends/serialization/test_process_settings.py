import threading

import anyio
import numpy as np
import pytest

import ina_async as ina


def test_worker_has_the_settings_of_the_parent(programs):
    module = """
        import numpy, sys, warnings
        numpy.seterr(divide="ignore")
        warnings.warn("already shown by the parent")
        numpy.log(0.0)

        def get_loaded_libraries():
            return {"pandas", "scipy.linalg"} & set(sys.modules)
    """
    programs.write(module, "eager.py")
    programs.write(module, "lazy.py")
    script = """
        import decimal, sys, warnings
        import numpy as np, pandas as pd
        import eager, lazy, ina_async as ina
        from scipy.linalg import LinAlgWarning

        def raises_error(function, *args):
            try:
                function(*args)
            except (Warning, FloatingPointError):
                return True
            return False

        def collect_values():
            loaded_libraries = eager.get_loaded_libraries()
            import lazy, pandas, scipy.linalg
            return loaded_libraries, [
                raises_error(np.log, 0.0), np.geterr()["under"],
                raises_error(warnings.warn, "text", scipy.linalg.LinAlgWarning),
                raises_error(warnings.warn, "text", RuntimeWarning),
                raises_error(warnings.warn, "fatal", UserWarning),
                pandas.Series([0.5]).to_string(), str(np.array([1 / 3])),
                str(decimal.Decimal(1) / 3), sys.getrecursionlimit(),
            ]

        def set_up():
            np.seterr(under="warn")

        def objective(params):
            loaded_libraries, values = collect_values()
            return {"score": len(loaded_libraries), "values": values}

        np.seterr(divide="raise")
        np.set_printoptions(precision=2)
        pd.set_option("display.float_format", lambda value: f"{value:.0%}")
        decimal.getcontext().prec = 3
        sys.setrecursionlimit(4321)
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("error", LinAlgWarning)
        best = ina.Engine(objective, {"x": 1}, setup=set_up).run_sync().best
        print(best.score, best.metrics["values"])
        set_up()
        print(0.0, collect_values()[1])
    """
    completed = programs.run(programs.write(script))
    expected_values = [True, "warn", True, False, True, "0   50%", "[0.33]", "0.333", 4321]
    assert completed.stdout == f"0.0 {expected_values}\n" * 2
    assert completed.stderr.count("UserWarning: already shown") == 2


def test_unpicklable_setting_is_rejected_by_name():
    lock = threading.Lock()
    engine = ina.Engine(lambda params: 0, {"x": 1})
    with (
        np.errstate(call=lambda *_: lock),
        pytest.raises(ina.BackendError, match=r"numpy.*errcall"),
    ):
        engine.run_sync()


@pytest.mark.slow
@pytest.mark.parametrize("import_location", ["module", "objective"])
def test_worker_has_the_torch_settings_of_the_parent(programs, import_location):
    pytest.importorskip("torch")
    programs.write("import torch; torch.set_default_dtype(torch.float16)", "model.py")
    script = f"""
        import model, torch, ina_async as ina

        def collect_values():
            {"model.__name__" if import_location == "module" else "pass"}
            import torch
            return [
                str(torch.ones(1).dtype), torch.are_deterministic_algorithms_enabled(),
                torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision(),
                torch.backends.cudnn.conv.fp32_precision,
            ]

        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        engine = ina.Engine(lambda params: {{"score": 0, "values": collect_values()}}, {{"x": 1}})
        print(engine.run_sync().best.metrics["values"])
    """
    expected_values = ["torch.float64", True, True, "medium", "ieee"]
    assert programs.run(programs.write(script)).stdout == f"{expected_values}\n"


@pytest.mark.parametrize(
    "run_engine",
    [
        pytest.param(ina.Engine.run_sync, id="sync"),
        pytest.param(lambda engine: anyio.run(engine.run), id="async", marks=pytest.mark.slow),
    ],
)
def test_worker_has_the_thread_local_settings_of_the_caller(run_engine):
    import sklearn

    def objective(params):
        import sklearn

        return sklearn.get_config()["working_memory"]

    with sklearn.config_context(working_memory=77):
        assert run_engine(ina.Engine(objective, {"x": 1})).best.score == 77


@pytest.mark.slow
def test_worker_has_the_limits_and_the_locale_of_the_parent(programs):
    script = """
        import csv, locale, socket, sys
        import ina_async as ina
        from PIL import Image, ImageFile

        def objective(params):
            values = [
                csv.field_size_limit(), locale.setlocale(locale.LC_COLLATE),
                socket.getdefaulttimeout(), sys.get_int_max_str_digits(),
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES,
            ]
            return {"score": 0, "values": values}

        csv.field_size_limit(10**7)
        locale.setlocale(locale.LC_ALL, "C.UTF-8")
        socket.setdefaulttimeout(30)
        sys.set_int_max_str_digits(0)
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, True
        print(ina.Engine(objective, {"x": 1}).run_sync().best.metrics["values"])
    """
    completed = programs.run(programs.write(script))
    assert completed.stdout == f"{[10**7, 'C.UTF-8', 30.0, 0, None, True]}\n"
