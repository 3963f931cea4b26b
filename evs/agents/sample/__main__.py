"""`python -m evs.agents.sample FOLDER` writes the sample session there."""

import sys

from evs.agents.sample import write_sample

if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
    sys.exit("Usage: python -m evs.agents.sample DIR")
print(write_sample(sys.argv[1]))
