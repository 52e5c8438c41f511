"""Render a frame as static HTML: the fallback before a page's scripts run, or without them."""

from collections.abc import Sequence
from html import escape

import ipywidgets
import torch
import torch.nn.functional as F
from torch import Tensor

from ..arguments import as_float
from ..sampling.warps import warp
from .scene import Bars, Frame, Panel, Shape, encode_data_url, to_pil_image


def _render_tag(name: str, content: str = "", **attributes: object) -> str:
    pairs = ((key.strip("_").replace("_", "-"), value) for key, value in attributes.items())
    attribute_text = "".join(f' {key}="{escape(str(value))}"' for key, value in pairs)
    return f"<{name}{attribute_text}>" + ("" if name == "img" else f"{content}</{name}>")


def _format_number(value: float, format_spec: str = ".2f") -> str:
    return format(value, "z" + format_spec).replace("-", "−")


def _render_shape(shape: Shape, matrix: Tensor, unit: Tensor) -> str:
    points = torch.tensor(shape.get("lines") or [[shape["at"]]])
    if shape.get("moves"):
        points = F.pad(points, (0, 1), value=1.0) @ matrix.T
        points = points[..., :2] / points[..., 2:]
    lines, colour = (points * unit).tolist(), shape["colour"]
    if "text" in shape:
        x, y = (round(value, 1) for value in lines[0][0])
        return _render_tag("text", escape(shape["text"]), x=x, y=y, fill=colour, class_="stn-label")
    end = "Z" if shape.get("closed") else "h0"
    path = "".join("M" + "L".join(f"{x:.1f},{y:.1f}" for x, y in line) + end for line in lines)
    stroke = {"stroke_width": shape["width"], "stroke_dasharray": 4 * shape.get("dashed", False)}
    fill = {"fill": colour, "fill_opacity": shape["fill"]}
    return _render_tag("path", d=path, stroke=colour, **fill, **stroke)


def _render_bars(probabilities: Tensor) -> str:
    best, pitch = int(probabilities.argmax()), 96 / len(probabilities)
    parts = [_render_tag("text", f"class {best} ({probabilities[best]:.0%})", x=0, y=-42)]
    for i, height in enumerate((0.5 + 72 * probabilities).tolist()):
        left, class_name = i * pitch - 48, "stn-best" if i == best else "stn-bar"
        size = {"width": 0.8 * pitch, "height": height, "class_": class_name}
        parts += [_render_tag("rect", x=left + 0.1 * pitch, y=38 - height, **size)]
        parts += [_render_tag("text", str(i), x=left + pitch / 2, y=44)]
    return "".join(parts)


def _render_image(panel: Panel, matrix: Tensor) -> str:
    if panel.image is None:
        return ""
    image = panel.image.detach().cpu().float()
    image = warp(image[None], matrix)[0] if panel.warp == "reads" else image
    pil_image = to_pil_image(image if panel.behind is None else image + panel.behind.cpu())
    url = encode_data_url(pil_image, "jpeg" if pil_image.width > 100 else "png")
    size = f"{100 / (1 + panel.margin):.2f}%"
    return _render_tag("img", src=url, alt=panel.title, style=f"width: {size}; height: {size}")


def _render_panel(panel: Panel | Bars, matrix: Tensor) -> str:
    if isinstance(panel, Bars):
        aspect, image_html, overlay = 1.0, "", _render_bars(panel.probabilities)
    else:
        aspect = 1.0 if panel.image is None else panel.image.shape[2] / panel.image.shape[1]
        unit = torch.tensor([50, 50 / aspect]) / (1 + panel.margin)
        image_html = _render_image(panel, matrix)
        overlay = "".join(_render_shape(shape, matrix, unit) for shape in panel.shapes)
    svg = _render_tag("svg", overlay, viewBox=f"-50 {-50 / aspect} 100 {100 / aspect}")
    box = _render_tag("div", image_html + svg, role="img", aria_label=panel.title, class_="stn-box")
    title = _render_tag("div", escape(panel.title), class_="stn-title", aria_hidden="true")
    return _render_tag("div", box + title, class_="stn-panel", style=f"--aspect: {aspect}")


def render_static_html(
    question: str, frame: Frame, name: str, sliders: Sequence[ipywidgets.FloatSlider], columns: int
) -> str:
    """Render a figure's initial `frame`, with each slider's value in place of the slider."""
    theta, matrix = as_float(frame.theta).detach().cpu().float(), torch.eye(3)
    if theta.ndim == 2 and 2 <= min(theta.shape) <= max(theta.shape) <= 3:
        matrix[: len(theta), : theta.shape[1]] = theta
    panels = "".join(_render_panel(panel, matrix) for panel in frame.panels)
    entries = "".join(_render_tag("span", _format_number(v)) for v in theta.flatten().tolist())
    layout = f"grid-template-columns: repeat({theta.shape[-1]}, 3.5em)"
    numbers = f"{escape(name)} =" + _render_tag("span", entries, class_="stn-entries", style=layout)
    matrix_html = _render_tag("div", numbers, class_="stn-matrix")
    note_html = _render_tag("div", escape(frame.note))
    values = (f"{s.description} = {_format_number(s.value, s.readout_format)}" for s in sliders)
    settings = "".join(_render_tag("div", escape(value)) for value in values)
    row_data = {"data_count": len(frame.panels), "data_layout": frame.layout}
    parts = [
        _render_tag("p", escape(question), class_="stn-question"),
        _render_tag("div", panels, class_="stn-panels", **row_data),
        _render_tag("div", matrix_html + note_html, class_="stn-readout"),
        _render_tag("div", settings, class_=f"stn-sliders stn-columns-{columns}"),
    ]
    return _render_tag("div", "".join(parts), class_="stn-still stn-figure tex2jax_ignore")
