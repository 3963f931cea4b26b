"""The command line and the web viewer. A command parses, calls the library and prints.

`main` lists the commands, `commands` defines them, `views` renders for the terminal and `web` for
the browser. `options`, `filters`, `store` and `stdin` read the arguments and input that commands
share; `output` prints; `reference` generates the command reference.
"""
