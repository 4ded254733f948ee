"""fbjax: networks that work in steps.

`__init__.pyi` lists the public names, for type checkers and for the line below. Each is imported
when it is first used, so `import fbjax` is quick and changes no global setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
