"""The package of the stubs that `protoc` generates from Muster's .proto files.

Those stubs import each other as `muster.proto.NAME_pb2`, and the installed `muster` would hide the folder that they
were generated into. So this package also looks in `muster/proto` under each entry of `sys.path`.
"""

import os
import sys

_folders = (os.path.abspath(os.path.join(entry, "muster", "proto")) for entry in sys.path)
__path__.extend(folder for folder in _folders if os.path.isdir(folder) and folder not in __path__)
