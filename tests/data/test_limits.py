def test_too_many_images_are_refused_before_any_is_read_or_written(cli, source, tmp_path, monkeypatch):
    assert "would hold more than 2,000,000" in cli("synth", source, "-o", "out", "--copies", 400_000, code=2).stderr
    monkeypatch.setenv("RETAILKIT_MAX_IMAGES", "5")
    for command in ["synth", "-o", "out"], ["grade"], ["split", "-o", "out"], ["check"]:
        assert "holds more than 5 images" in cli(*command, source, code=2).stderr
    assert not (tmp_path / "out").exists()
    monkeypatch.setenv("RETAILKIT_MAX_IMAGES", "6")
    cli("check", source)
