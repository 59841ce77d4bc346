"""Pictures of graphs, and what notebooks show of other results."""

import html.parser
import itertools
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from samediff import ArgumentError, History, MissingLibraryError, SameDiff, TrainingConfig, UnknownNameError
from samediff.autograd import check_gradients
from samediff.display.charts import line_chart
from samediff.display.report import in_bytes
from samediff.evaluation import ROC, Evaluation, EvaluationCalibration, RegressionEvaluation
from samediff.training import Sgd

pygraphviz = pytest.importorskip("pygraphviz")
SVG = "{http://www.w3.org/2000/svg}"
FEEDS = {"x": np.ones((8, 4))}


def model(sd, name="fc"):
    hidden = sd.layers.dense(sd.placeholder("x", (None, 4)), 3, activation="tanh", name=name)
    sd.set_loss_variables((hidden * hidden).mean(name="loss"))
    return sd


def blocks(count, depth):
    sd = SameDiff()
    x = sd.placeholder("x", (None, 4))
    for block in range(count):
        with sd.name_scope(f"block{block}"):
            for _ in range(depth):
                x = sd.math.sin(x)
    return sd


def boxes(drawing):
    """The lines and the rectangle of each box in the picture."""
    groups = (g for g in ElementTree.fromstring(drawing.svg).iter(f"{SVG}g") if g.get("text-anchor"))
    return [
        ([text.text for text in g.findall(f"{SVG}text")], g.findall(f"{SVG}rect")[-1].attrib) for g in groups
    ]


def titles(drawing):
    return [lines[0] for lines, _ in boxes(drawing)]


def arrows(drawing):
    """As Graphviz reads them from the DOT text."""
    found, graph = set(), pygraphviz.AGraph(string=drawing.dot)
    for edge in graph.edges():
        ends = tuple(node.attr["label"].split("\\n")[0] for node in edge)
        found.add(ends[::-1] if edge.attr["dir"] == "back" else ends)
    return found


def elements(page):
    found = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.extend([name, *dict(attributes)])
    parser.feed(page)
    return set(found)


def test_a_picture_has_names_ops_types_and_kinds(sd):
    model(sd).freeze("fc/bias")
    drawing = sd.draw()
    assert ["fc", "tanh", "float32[?, 3]"] in [lines for lines, _ in boxes(drawing)]
    fills = {lines[0]: rectangle["fill"] for lines, rectangle in boxes(drawing)}
    assert len({fills[name] for name in ("x", "weights", "bias", "linear", "loss")}) == 5
    into_linear = {(name, "linear") for name in ("x", "weights", "bias")}
    assert arrows(drawing) == into_linear | {("linear", "fc"), ("fc", "mul"), ("mul", "loss")}
    tops = {lines[0]: int(rectangle["y"]) for lines, rectangle in boxes(drawing)}
    assert all(tops[start] < tops[end] for start, end in arrows(drawing))
    assert drawing.svg in sd._repr_html_()


def test_the_gradient_graph_mirrors_the_way_to_its_targets(sd):
    before = model(sd).summary()
    chain = ["loss", "loss_bp", "mul_bp", "fc_bp", "linear_bp"]
    shared = arrows(sd.draw()) | set(itertools.pairwise(chain))
    assert arrows(sd.draw(gradients=True)) == shared | {("linear_bp", "∇ weights"), ("linear_bp", "∇ bias")}
    assert arrows(sd.draw(gradients="x")) == shared | {("linear_bp", "∇ x")}
    assert sd.summary() == before


def test_scopes_fold_alike_and_open_on_request():
    sd = blocks(10, 100)
    assert sorted(titles(sd.draw())) == [*(f"block{n}" for n in range(10)), "x"]
    assert ["block3", "100 ops", "float32[?, 4]"] in [lines for lines, _ in boxes(sd.draw())]
    assert "sin_42" in titles(sd.draw(expand="block3/sin_42"))
    assert len(titles(blocks(3, 20).draw(expand="block1"))) == 23
    assert len(titles(blocks(3, 20).draw(max_boxes=None))) == 61
    with pytest.raises(UnknownNameError, match="Did you mean 'block3'"):
        sd.draw(expand="blok3")


def test_a_graph_without_scopes_is_folded_into_runs(sd):
    x = sd.placeholder("x", ())
    for _ in range(1000):
        x = sd.math.sin(x)
    shown = [lines for lines, _ in boxes(sd.draw()) if lines[0] != "x"]
    assert len(shown) <= 30
    assert sum(int(lines[1].split()[0]) for lines in shown) == 1000


def test_weights_go_with_the_ops_that_use_them(sd):
    weights = sd.constant("onnx::MatMul_7", np.ones((4, 5), "float32"))
    sd.mmul(sd.placeholder("x", (None, 4)), weights, name="/encoder/MatMul")
    assert ["encoder", "1 op, 20 constants"] in [lines for lines, _ in boxes(sd.draw(max_boxes=1))]


def test_an_unnamed_op_between_ops_of_one_scope_is_drawn_in_it(sd):
    first = sd.math.exp(sd.placeholder("x", ()) * 2, name="block/first")
    sd.math.exp(sd.math.sin(sd.math.cos(first)), name="block/last") + 1
    assert sorted(titles(sd.draw(max_boxes=1))) == ["add", "block", "mul", "x"]


def test_loops_fused_ops_and_control_dependencies(sd):
    x = sd.placeholder("x", ())
    (y,) = sd.while_loop(lambda v: v < 9, lambda v: (v * 2,), (x,), name="loop")
    sd.fuse(sd.math.cos(sd.math.sin(y)), "sin")
    sd["cos"].add_control_dependency(sd.assert_that(x > 0, name="check"))
    drawing = sd.draw()
    assert ("check", "cos") in arrows(drawing)
    for part in ("of 2 ops", ">fused<", "stroke-dasharray"):
        assert part in drawing.svg


def test_kernels_and_times(sd):
    model(sd).set_training_config(TrainingConfig(Sgd(0.1)))
    plan, profile = sd.explain(FEEDS), sd.profile(FEEDS, runs=1)
    notes = {lines[0]: lines[-1] for lines, _ in boxes(sd.draw(fusion=plan))}
    for name in ("fc", "fc_bp"):
        numbers = [str(n) for n, kernel in enumerate(plan.kernels, 1) if name in kernel.op_names]
        assert re.fullmatch(f"kernels? {', '.join(numbers)}", notes[name])
    notes = {lines[0]: lines[-1] for lines, _ in boxes(sd.draw(profile=profile))}
    assert notes["linear_bp"].startswith(f"{profile.ops['fc/linear'].backward * 1e3:.3g} ms")
    assert sum(map(int, re.findall(r"(\d+)%", " ".join(notes.values())))) == pytest.approx(100, abs=5)
    with pytest.raises(ArgumentError, match="either"):
        sd.draw(fusion=profile)


def test_files(sd, tmp_path):
    drawing = model(sd).draw(tmp_path / "graph.svg")
    assert ElementTree.parse(tmp_path / "graph.svg").getroot().tag == f"{SVG}svg"
    for suffix, part in ((".html", drawing.svg), (".dot", "digraph")):
        sd.draw(tmp_path / f"graph{suffix}")
        assert part in (tmp_path / f"graph{suffix}").read_text(encoding="utf-8")
    assert not elements(drawing.html) & {"script", "link", "src", "href"}
    with pytest.raises(ArgumentError, match=r"'\.svg'"):
        sd.draw(tmp_path / "graph.png")
    assert titles(SameDiff().draw()) == []


def test_without_the_layout_library(sd, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "table" in elements(model(sd)._repr_html_())
    assert "digraph" in sd.draw().dot
    with pytest.raises(MissingLibraryError, match=r"\[draw\]"):
        sd.draw(tmp_path / "graph.svg")


def test_names_stay_text(sd):
    name = '"><q evil="1">&lt;\\\x00 名'
    model(sd, name)
    assert name.replace("\x00", "\\x00") in titles(sd.draw())
    assert len(arrows(sd.draw())) == 6
    evaluators = (Evaluation(name, name, names=[name] * 3), ROC(names=[name, "b", "c"]))
    shown = [sd, sd[name], sd.summary(), sd.draw(max_boxes=1), check_gradients(sd, FEEDS)]
    shown += [e.add([0, 1, 2], np.eye(3)) for e in evaluators]
    for page in (sd.draw().html, *(each._repr_html_() for each in shown)):
        assert not elements(page) & {"q", "evil"}
        assert "\x00" not in page


def test_the_summary_has_parameters_and_memory_for_each_scope(sd):
    with sd.name_scope("net"):
        sd.layers.dense(sd.layers.dense(sd.placeholder("x", (None, 99)), 10, name="a"), 2, name="b")
    rows = [line.split() for line in sd.summary().splitlines()]
    assert ["net/a", "1", "1,000", "4", "kB", "40", "B"] in rows
    assert ["net", "2", "1,022", "4.09", "kB", "48", "B"] in rows
    assert "1,022" in sd.summary()._repr_html_()
    assert [in_bytes(n) for n in (0, 999, 999_999, 12_345_678)] == ["0 B", "999 B", "1 MB", "12.3 MB"]


def test_evaluations_show_their_matrix_and_curves():
    pair = [0, 0, 0, 1], [0.1, 0.2, 0.9, 0.8]
    cells = re.findall(r"rgba[^>]*>(\d)<", Evaluation().add(*pair)._repr_html_())
    assert cells == ["2", "1", "1"]
    assert ROC().add(*pair)._repr_html_().count("<svg") == 2
    assert "<svg" in EvaluationCalibration().add(*pair)._repr_html_()
    assert "rmse" in RegressionEvaluation().add(*pair)._repr_html_()
    assert "empty" in ROC()._repr_html_()


def test_a_history_shows_a_chart_for_each_figure():
    history = History([3, 2, 1], [4, 3, np.nan], {"<q>": [0.1, 0.2, 0.3]}, steps=30)
    page = history._repr_html_()
    assert (page.count("<svg"), page.count("<circle"), page.count(">validation<")) == (2, 8, 1)
    assert "q" not in elements(page)
    assert "0 epochs" in History()._repr_html_()
    assert [len(axes.lines) for axes in history.plot().axes] == [2, 1]


@pytest.mark.parametrize(
    "ys", [[], [3.0], [0, 0], [1, np.nan, 2], [1e3, 1, 1e-9], [-5e8, 2e9], [1, 1 + 1e-12]]
)
def test_a_chart_holds_all_its_points(ys):
    chart = line_chart({"loss": (range(len(ys)), ys)}, "epoch", "loss")
    image = ElementTree.fromstring(re.search("<svg.*</svg>", chart)[0])
    points = [(float(dot.get("cx")), float(dot.get("cy"))) for dot in image.iter(f"{SVG}circle")]
    assert len(points) == np.isfinite(ys).sum()
    assert all(0 < x < int(image.get("width")) and 0 < y < int(image.get("height")) for x, y in points)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_boxes_of_tangled_graphs_never_overlap(sd, seed):
    rng = np.random.default_rng(seed)
    values = [sd.placeholder("x", ()), sd.var("w", 1.0), sd.var("a/w", 1.0)]
    for _ in range(rng.integers(3, 80)):
        with sd.name_scope("/".join(rng.choice(list("abcd"), rng.integers(1, 4)))):
            values.append(values[-1] * values[rng.integers(len(values))])
    sd.set_loss_variables(values[-1], values[len(values) // 2 + 1])
    for options in ({}, {"gradients": True}, {"gradients": True, "max_boxes": 6}):
        x, y, width, height = np.array(
            [[int(r[key]) for key in ("x", "y", "width", "height")] for _, r in boxes(sd.draw(**options))]
        ).T
        reaches = (x[:, None] < x + width) & (y[:, None] < y + height)
        assert (reaches & reaches.T).sum() == len(x)
