"""The page in Chromium, used as a newcomer would."""

import re
from pathlib import Path

import pytest
import tensorflow as tf

from helpers.browser import browser_page
from helpers.oracle import floats
from helpers.twins import tf1
from tfnative import cli

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "model.pb"


def layers():
    """Layers that share a mask's broadcast, and then a loop of tiny kernels."""
    x, mask = tf1.placeholder(tf.float32, [64, 96], "x"), tf1.placeholder(tf.float32, [96], "mask")
    for number, width in enumerate([96, 768, 96]):
        with tf.name_scope(f"layer{number}"):
            x = tf.tanh(x @ floats(96, width)) @ floats(width, 96, seed=number) + mask
    x = tf.tanh(x)
    tf.while_loop(lambda y: y < 9, lambda y: [tf.add(y * y, 1.0, "step")], [x[0, 0]], name="loop")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with tf.Graph().as_default() as graph:
        layers()
    (folder / "layers.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert cli.main(["ir", str(DIGITS), "--html", str(folder / "digits.html")]) == 0
    assert (
        cli.main(
            ["ir", str(folder / "layers.pb"), "--html", str(folder / "layers.html"), "--profile"]
        )
        == 0
    )
    with browser_page() as page:

        def visit(name, place=""):
            page.goto("about:blank")
            page.goto(f"{(folder / name).as_uri()}.html#{place}")
            return page

        yield visit


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def find(page, text):
    page.fill("#search", text)
    page.keyboard.press("Enter")
    return {found for line in texts(page, ".marked") for found in re.findall(r'loc\("(.*)"', line)}


def tab_to(page, text):
    """Gives the number of presses."""
    for count in range(1, 30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").startswith(text):
            return count
    raise AssertionError(f"Tab never reaches {text}")


def scrolled(page):
    return page.evaluate("view.scrollTop")


def test_searching(pages):
    page = pages("digits")
    for text in "conv2", "Conv2", " conv2 ":
        assert {name.partition("/")[0] for name in find(page, text)} == {"conv2"}
        assert len(texts(page, ".marked")) > 2
    for text in "softmax", "Softmax:0":
        find(page, text)
        assert ["tf.Softmax" in line for line in texts(page, ".marked")] == [True]
    page.fill("#search", "conv")
    assert {"conv1layer", "conv2layer", "Conv2Dop type"} <= {*texts(page, "#matches li")}
    page.get_by_role("button", name="Arena").click()  # the first click after typing
    assert texts(page, "#tabs .current") == ["Arena"]
    assert "about" in texts(page, "#view td")[1]
    assert texts(page, "#title") == ["model.pb"]


def test_a_whole_name_is_that_node_alone(pages):
    assert find(pages("layers"), "Tanh") == {"Tanh"}


def test_a_feed_marks_its_readers(pages):
    page = pages("digits")
    assert find(page, "images")
    assert "assembly" in texts(page, "#chosen button")


def test_a_listing_can_be_searched_and_copied(pages):
    page = pages("digits", "stage=asm")
    page.evaluate("getSelection().selectAllChildren(document.querySelectorAll('.row')[3])")
    selected = page.evaluate("getSelection().toString()")
    page.evaluate("view.scrollTop = 20000")
    assert page.evaluate("getSelection().anchorNode.isConnected") and selected
    assert page.evaluate("window.find('tfn_run:')")
    page.evaluate("navigator.clipboard.writeText = (text) => (window.copied = text); 0")
    page.click("#copy")
    assert page.evaluate("copied").splitlines() == texts(page, ".row")


def test_the_scroll_position_lasts(pages):
    page = pages("digits", "stage=plan-buffers")
    page.evaluate("view.scrollTop = 900")
    page.mouse.click(700, 400)
    assert texts(page, "#chosen b") and scrolled(page) == 900
    page.set_viewport_size({"width": 1300, "height": 680})
    page.get_by_role("button", name="Arena").click()
    page.go_back()
    assert scrolled(page) == 900


def test_arrows_go_through_stages_with_whole_descriptions(pages):
    page = pages("digits")
    assert tab_to(page, "import") < 3
    for name in texts(page, "nav button")[1:]:
        page.keyboard.press("ArrowDown")
        assert page.evaluate("document.activeElement.textContent") == name
        assert re.fullmatch(rf"{name}: .*[.]", texts(page, "#summary")[0])
        assert page.evaluate("(x => x.scrollWidth <= x.clientWidth)(byId('summary'))")


def test_an_inlined_kernel_says_so(pages):
    page = pages("layers")
    find(page, "step_0")
    page.get_by_role("button", name="assembly (inlined)").first.click()
    assert "was inlined into body" in texts(page, "#summary")[0]


def test_a_shared_broadcast_credits_no_other_layer(pages):
    page = pages("layers", "node=layer0/add&view=fusions")
    assert page.locator("#chosen span[title]").count() == 1
    assert "layer0/Tanh feeds the chosen node" in texts(page, ".source td")


def test_by_keyboard_alone(pages):
    page, keys = pages("layers"), ["ArrowDown", "Enter"]
    page.keyboard.type("layer1\n")
    tab_to(page, "assembly")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.textContent") == "assembly"
    assert re.search(r"kernel\d+:", texts(page, ".marked")[0])
    tab_to(page, "Arena")
    page.keyboard.press("Enter")
    assert texts(page, "#view td")[1:3] == ["192 KiB", "layer1/Tanh"]
    assert texts(page, "svg text.note")[3].startswith("1")
    tab_to(page, "Time")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    for key in keys:
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.rowIndex") == 2
    assert re.search(r"kernel\d+, [\d.]+ ms", texts(page, "#chosen")[0])
    assert all("loops" in code for code in texts(page, "#view td:last-child"))
