"""Seeded properties of bundles, updates, device state and streams."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.formats import signing
from edgecil_core.formats.bundle import Bundle, open_bundle
from edgecil_core.formats.update import Offer, make_update, open_update
from edgecil_device.broker import topic_word
from support import clip, rng, scores_of

places = st.floats(0, 1, exclude_max=True)


def flipped(data, place, bit):
    changed = bytearray(data)
    changed[int(place * len(data))] ^= 1 << bit
    return bytes(changed)


@given(st.integers(0, 99), places, st.integers(0, 7))
def test_a_bundle_with_any_bit_flipped_is_refused_or_means_the_same(two_domains, which, place, bit):
    original = open_bundle(two_domains)
    with tempfile.TemporaryDirectory() as folder:
        Bundle.unpack(original.pack()).save(folder)
        path = (files := sorted(Path(folder).iterdir()))[which % len(files)]
        assert [x.read_bytes() for x in files] == [x.read_bytes() for x in sorted(two_domains.iterdir())]
        path.write_bytes(flipped(path.read_bytes(), place, bit))
        try:
            assert open_bundle(folder).pack() == original.pack()
        except EdgecilError as error:
            assert "damaged" in str(error) or "version" in str(error)


@settings(max_examples=60)
@given(st.sampled_from(["packed_terms", "signature", "body"]), places, st.integers(0, 7))
def test_an_update_with_any_bit_flipped_is_never_installed(bundle, update, part, place, bit):
    with tempfile.TemporaryDirectory() as folder:
        edgecil.trust(edgecil.keygen(f"{folder}/key"), folder)
        model = edgecil.load(bundle, folder)
        made = make_update(
            "adapter", "cellar", model.source.model_id, open_update(update).body, signing.require_key(f"{folder}/key")
        )
        parts = {"packed_terms": made.offer.packed_terms, "signature": made.offer.signature, "body": made.body}
        parts[part] = flipped(parts[part], place, bit)
        with pytest.raises(EdgecilError, match="altered"):
            model.installer.receive(
                Offer(parts["packed_terms"], made.offer.key, parts["signature"]), lambda: parts["body"]
            )
        assert model.domains == ["base"]


@settings(max_examples=8)
@given(st.lists(st.sampled_from(["teach", "teach", "undo", "install", "rollback"]), max_size=7))
def test_after_any_history_a_device_knows_what_was_taught_and_not_undone(bundle, update, history):
    with tempfile.TemporaryDirectory() as folder:
        model, taught, installed = edgecil.load(bundle, folder, domain="base"), [], False
        for number, step in enumerate(history):
            if step == "teach":
                taught.append(number)
                model.teach(f"class {number % 2}", clip("chime", number))
            elif step == "undo" and taught:
                taught.pop()
                model.undo()
            elif step == "install" or (step == "rollback" and installed):
                installed = bool(model.install(update) if step == "install" else model.rollback())
        fresh, reopened = edgecil.load(bundle, f"{folder}/fresh"), edgecil.load(bundle, folder, domain="base")
        for number in reversed(taught):
            fresh.teach(f"class {number % 2}", clip("chime", number))
        assert scores_of(reopened, clip("chime")) == pytest.approx(scores_of(fresh, clip("chime")), abs=1e-5)
        assert ("cellar" in reopened.domains) == installed


@pytest.mark.parametrize("which", [None, "yamnet_bundle"])
def test_any_chunking_gives_a_pretrained_models_same_decisions(request, which):
    model, samples = edgecil.load(which and request.getfixturevalue(which)), sounds.scene(["siren"], rng())
    expected = model.stream().push(samples)

    @given(st.lists(st.integers(0, len(samples)), max_size=12))
    def check(cuts):
        stream = model.stream()
        found = [decision for chunk in np.split(samples, sorted(cuts)) for decision in stream.push(chunk)]
        assert [x.time for x in found] == [x.time for x in expected]
        np.testing.assert_allclose([x.scores for x in found], [x.scores for x in expected], atol=0.03)

    check()


@settings(max_examples=200)
@given(st.lists(st.text("a-2d/+#_é", max_size=3), min_size=2, max_size=2, unique=True))
def test_two_texts_never_share_a_topic(texts):
    first, second = map(topic_word, texts)
    assert first != second and not set(first) & set("/+#é") and "--" not in first
