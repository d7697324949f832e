import sys

from ina_async import InaError
from ina_async.extras import require_extra
from ina_async.text import escape_control_characters

if __name__ == "__main__":
    try:
        require_extra("housing")
        from .cli import main

        sys.exit(main())
    except (InaError, OSError) as error:
        sys.exit(escape_control_characters(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
