"""One HTML page that needs no script and no other file. A cell is a link to its own panel."""

import html
from pathlib import Path

from matrix.reports import view
from matrix.results import Report, Result


def render(report: Report) -> str:
    legend = "".join(
        f'<li><span class="mark {tone}">{_text(mark)}</span> {_text(meaning)}</li>'
        for mark, tone, meaning in view.legend(report)
    )
    grids = [_grid(grid) for grid in view.grids(report)]
    if host := view.host(report):
        grids.append(f"<table><caption>HOST backend</caption><tr><td>{_link(host)}</td></tr></table>")
    troubled = "".join(
        f"<li>{_link(result)} {_text(result.cell.name)}: {_text('; '.join(result.problems))}</li>"
        for result in view.troubled(report)
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
            """style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>symm matrix: {_text(report.headline())}</title>",
            f"<style>{Path(__file__).with_suffix('.css').read_text()}</style></head><body><main>",
            f"<h1>symm matrix: {_text(report.headline())}</h1>",
            f"<p>{_text(' · '.join([report.commit, *view.places(report)]))}</p>",
            f'<ul class="legend">{legend}</ul>',
            f'<div class="grids">{"".join(grids)}</div>',
            f'<h2>Did not pass</h2><ul class="troubled">{troubled}</ul>' if troubled else "",
            "</main><aside>",
            *map(_panel, report.own),
            '<p class="hint">Rows are toolkits and columns are drivers. '
            "Choose a cell for its log, what it ran on, and the command that reruns it.</p>",
            "</aside></body></html>\n",
        ]
    )


def _text(text: str) -> str:
    return html.escape(view.plain(text))


def _link(result: Result) -> str:
    name = _text(result.cell.name)
    label = f"{name} {result.status}: {_text(str(result.outcome))}"
    return (
        f'<a class="mark {view.tone(result)}" href="#{name}" title="{label}">{_text(view.mark(result))}</a>'
    )


def _grid(grid: view.Grid) -> str:
    head = "".join(f'<th scope="col">{_text(driver)}</th>' for driver in grid.drivers)
    rows = "".join(
        f'<tr><th scope="row">{_text(toolkit)}</th>'
        + "".join(f"<td>{_link(each) if each else ''}</td>" for each in row)
        + "</tr>"
        for toolkit, row in grid.rows.items()
    )
    caption = f"<caption>{_text(grid.backend.upper())} backend</caption>"
    return f"<table>{caption}<tr><td></td>{head}</tr>{rows}</table>"


def _panel(result: Result) -> str:
    name = _text(result.cell.name)
    facts = "".join(
        f'<dt>{key}</dt><dd class="{"command" if key == "Rerun" else "fact"}">{_text(value)}</dd>'
        for key, value in view.facts(result)
    )
    return (
        f'<section id="{name}"><a class="close" href="#closed">Close</a>'
        f'<h2>{name} <span class="mark {view.tone(result)}">{result.status}</span> '
        f"<small>{result.seconds:.1f} s</small></h2>"
        f'<div class="details"><dl>{facts}</dl><pre>{_text(result.log)}</pre></div></section>'
    )
