import json

from . import FILE, made_here

FILE.write_text(json.dumps(made_here(), indent=1) + "\n", encoding="utf-8")
