"""`python -m evs.agents.sample FOLDER` writes the sample session there."""

import sys

from evs.agents.sample import write_sample
from evs.errors import EvsError

if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
    sys.exit("Usage: python -m evs.agents.sample DIR")
try:
    print(write_sample(sys.argv[1]))
except (EvsError, OSError) as error:
    sys.exit(f"Error: {error}")
