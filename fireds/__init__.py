"""From raw fire-detection downloads to tables you can defend.

The public names are listed in __init__.pyi. Each is imported when first used, so `import fireds` costs nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
