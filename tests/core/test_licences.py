import edgecil
from edgecil.demos import sounds
from support import cli, clip, json_lines


def test_the_starter_is_not_for_commercial_use_and_yamnet_is(yamnet_bundle):
    assert "licence: CC BY-NC 3.0, for non-commercial use only (the starter)\n" in cli("inspect").stdout
    assert edgecil.inspect(yamnet_bundle).licence == "Apache-2.0 (YAMNet)"


def test_what_is_made_from_the_starter_keeps_its_licence(cellar, tmp_path):
    adapted = edgecil.adapt("starter", cellar / "siren", tmp_path / "run", domain="cellar")
    key = edgecil.keygen()
    edgecil.export(adapted, tmp_path / "a.update", domain="cellar", revision=7)
    (shown,) = json_lines("inspect", tmp_path / "a.update")
    assert [shown[x] for x in ("kind", "holds", "revision", "signed_by")] == ["update", "adapter", 7, key]
    assert shown["domains"] == ["cellar"] and "dog" in shown["labels"]
    assert shown["licence"] == edgecil.inspect(adapted).licence
    assert "(the starter); and that of the recordings" in shown["licence"]
    (tmp_path / "cut.update").write_bytes((tmp_path / "a.update").read_bytes()[:-9])
    assert "damaged" in cli("inspect", tmp_path / "cut.update", code=1).stderr


def test_a_published_dataset_leaves_its_licence_in_all_that_follows(plain_run, bundle, data, state, tmp_path):
    rows = ["filename,fold,category,esc10,src_file"]
    for number, name in enumerate(["siren", "knock"] * 3):
        sounds.write_wav(tmp_path / "esc" / "audio" / f"{number}.wav", clip(name, number))
        rows.append(f"{number}.wav,1,{name},False,{number}")
    (tmp_path / "esc" / "meta").mkdir()
    (tmp_path / "esc" / "meta" / "esc50.csv").write_text("\n".join(rows))
    assert edgecil.inspect(bundle).licence == "that of the recordings that it learned from"
    adapted = edgecil.adapt(plain_run, tmp_path / "esc", tmp_path / "run", domain="esc", batches=2)
    edgecil.load(bundle, state).install(edgecil.export(adapted, tmp_path / "a.update", domain="esc", max_loss=100))
    later = edgecil.train(data, tmp_path / "later", from_run=tmp_path / "run", detectors=False)
    whole = edgecil.export(later, tmp_path / "whole.update")
    for made in (edgecil.inspect(bundle, state), edgecil.inspect(tmp_path / "later"), edgecil.inspect(whole)):
        assert "non-commercial use only (ESC-50)" in made.licence
    assert edgecil.evaluate(whole, data).accuracy > 0.9
