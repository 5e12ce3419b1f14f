"""What earlier formats stored, as today's format has it. Each function takes plain fields and returns them.

| format | brought |
|---|---|
| 2 | Signed offers around updates, imported models' own labels |
| 3 | The head's kind and settings, and whether a run is pretrained |
"""

from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]

# These were constants in the code. They must never change, whatever new models get.
_HEAD_BEFORE_3 = {
    "kind": "discriminant",
    "temperature": 4.0,
    "shrinkage_examples": 60.0,
    "learned_ridge": 5.0,
    "variance_floor": 1e-4,
    "few_examples_credit": 2.0,
    "most_of_a_gap": 0.5,
    "lone_agreement": 0.8,
    "least_agreement": 0.4,
    "doubtful_share": 0.58,
    "even_share": 0.7,
    "even_margin": 0.3,
    "known_score": 0.1,
    "presence_slope": 8.0,
    "presence_bar": 1.0,
    "present_score": 0.5,
    "surely_known": 0.3,
}
_PRETRAINED_BEFORE_3 = ("starter", "yamnet", "panns-cnn14")


def manifest(fields: Fields) -> Fields:
    """Of a run or a bundle."""
    return fields | {"info": model_info(fields["info"]), "domains": list(map(domain_info, fields["domains"]))}


def model_info(fields: Fields) -> Fields:
    if "recipe" not in fields:
        return fields
    return fields | {"recipe": {"pretrained": fields["recipe"]["backbone"] in _PRETRAINED_BEFORE_3} | fields["recipe"]}


def domain_info(fields: Fields) -> Fields:
    return {"head": _HEAD_BEFORE_3} | fields


def adapter(fields: Fields) -> Fields:
    return fields | {"info": domain_info(fields["info"])}


def starter(fields: Fields) -> Fields:
    return fields | {"run": model_info(fields["run"]), "domain": domain_info(fields["domain"])}


def terms_of_bare_adapter(fields: Fields) -> Fields:
    """Format 1's update file held an adapter and nothing else: no revision, and no signature."""
    return {"kind": "adapter", "subject": fields["info"]["name"], "backbone": fields["backbone_space"], "revision": 0}
