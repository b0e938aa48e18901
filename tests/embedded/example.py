import runpy

from programs import ROOT

DESK_FILE = ROOT / "examples" / "support" / "desk.py"
desk = runpy.run_path(str(DESK_FILE))["desk"]
