"""The HTML page in Chromium. `check_page.py` has more."""

from api.report.browser import visit_everything

import fusewright as fw


def test_names_stay_text(show):
    name = "</script><!--<script><b id=x>&amp;'\"$data \u2028 模型"
    spelt = "".join(f"\\{byte:02X}" for byte in name.encode())
    fw.register_custom_call(name, lambda x: x)
    text = f"""
        module @"{spelt}" {{
          func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
            %y = stablehlo.sine %x : tensor<4xf32> loc("{spelt}"("{spelt.replace("2F", "7C")}":1:1))
            %r = stablehlo.custom_call @"{spelt}"(%y) : (tensor<4xf32>) -> tensor<4xf32>
            return %r : tensor<4xf32>
          }}
        }}
    """
    page = show(fw.compile(text).explain())
    assert page.each("h1") == [name]
    for number in range(2):
        page.click(f".node[data-step='{number}']")
        seen = "".join(text + str(page.each("#x")) for text in visit_everything(page))
        assert name in seen
        assert name.replace("/", "|") in seen
        assert (page.each("#x"), len(page.each("script"))) == ([], 2)
