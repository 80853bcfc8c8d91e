"""`python -m shiftbench`, which is also what `torchrun -m shiftbench` starts."""

from shiftbench.cli import main

raise SystemExit(main())
