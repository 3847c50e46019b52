"""Signed edges as text: arrows and a caveat for a verdict, and GraphML for Cytoscape."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")

COARSE = 0.6  # the persistence below which the order of events is mostly lost
DOUBTFUL_DIRECTIONS = (
    "Genes change much between one time and the next, so the directions of edges are doubtful."
)


def arrows(edges: pd.DataFrame) -> list[str]:
    return [f"{row.source} {'→' if row.sign > 0 else '⊣'} {row.target}" for row in edges.itertuples()]


def graphml(names: list[str], edges: pd.DataFrame) -> str:
    """Nodes carry `name`, and edges `interaction` too, which Cytoscape shows by default."""
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    kinds = {
        "interaction": "string",
        "score": "double",
        "sign": "int",
        "frequency": "double",
        "in_prior": "boolean",
    }
    for name, kind in {"name": "string", **kinds}.items():
        owner = "edge" if name in kinds else "node"
        ElementTree.SubElement(root, "key", {"id": name, "for": owner, "attr.name": name, "attr.type": kind})
    graph = ElementTree.SubElement(root, "graph", id="network", edgedefault="directed")
    ids = {name: _NOT_XML.sub("\ufffd", name) for name in names}
    for name in ids.values():
        ElementTree.SubElement(ElementTree.SubElement(graph, "node", id=name), "data", key="name").text = name
    edges = edges.assign(interaction=np.where(edges["sign"] > 0, "activates", "inhibits"))
    for row in edges.to_dict("records"):
        edge = ElementTree.SubElement(graph, "edge", source=ids[row["source"]], target=ids[row["target"]])
        for name in kinds:
            ElementTree.SubElement(edge, "data", key=name).text = str(row[name]).lower()
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
