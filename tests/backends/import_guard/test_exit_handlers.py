from pathlib import Path


def test_exit_handlers_of_a_worker_delete_nothing_and_lose_no_row(programs):
    module = """
        import atexit, os, shutil, tempfile, weakref
        ROWS = []
        for name in ("registered", "decorated", "finalized"):
            os.makedirs(name, exist_ok=True)
        atexit.register(shutil.rmtree, "registered")
        atexit.register(shutil.rmtree, tempfile.mkdtemp(dir=".", prefix="own"))
        weakref.finalize(os, shutil.rmtree, "finalized")

        @atexit.register
        def write_rows():
            with open("rows.txt", "a") as file:
                file.writelines(ROWS)
            shutil.rmtree("decorated")

        @atexit.register
        def print_summary():
            print("summary")

        def objective(params):
            ROWS.append("row\\n")
            return 0
    """
    programs.write(module, "library.py")
    Path("rows.txt").write_text("header\n")
    script = """
        import os, library, ina_async as ina
        from ina_async.backends.process import worker
        worker.EXIT_TIMEOUT_SECONDS = 100
        ina.Engine(library.objective, {"x": ina.Int(0, 1)}).run_sync()
        print(all(map(os.path.isdir, ["registered", "decorated", "finalized"])))
    """
    completed = programs.run(programs.write(script))
    assert (completed.stdout, completed.stderr) == ("True\nsummary\n", "")
    assert Path("rows.txt").read_text() == "header\nrow\nrow\n"
    assert not [*Path().glob("own*"), *Path().glob("*ed")]
