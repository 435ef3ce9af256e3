"""The import path of release 0.1.0 for `StartupConfiguration`. The code is in `config`."""
