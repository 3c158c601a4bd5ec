"""The demo's shop, for `toolq run examples.shop:app "Where is order ORD-1042?"`.

Its code is console/toolq_console/demo/shop.py, which ships in the package so that `toolq demo` runs anywhere.
SHOP_MODEL chooses another model, such as openai:gpt-6-luna.
"""

from toolq_console.demo.shop import app, support

__all__ = ["app", "support"]
