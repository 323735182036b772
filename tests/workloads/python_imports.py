"""Imports a module that allocates from more lines than gputrace keeps whole stacks of imports for.

That module then leaks 5,555 bytes, and this one leaks 7,777. Prints {import_line, leak_line}.
"""

import ctypes
import importlib
import json
import sys
import tempfile
from pathlib import Path

# The pauses let the tracer keep up, since a stack that is lost does not count.
BURST = "bytearray(600)\n" * 100 + "time.sleep(0.02)\n"
SOURCE = "import ctypes, time\n" + BURST * 110 + "ctypes.CDLL(None).malloc(5555)\n"

sys.dont_write_bytecode = True
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "many_lines.py").write_text(SOURCE)
    sys.path.append(folder)
    _, import_line = importlib.import_module("many_lines"), sys._getframe().f_lineno
_, leak_line = ctypes.CDLL(None).malloc(7777), sys._getframe().f_lineno
print(json.dumps({"import_line": import_line, "leak_line": leak_line}))
