"""What the command line makes of other people's weights and of the user's own factories."""

import pytest
import torch

from tracenorm.cli import attack
from tracenorm.models.architectures import ARCHITECTURES


@pytest.mark.parametrize(
    "model", ["model=smallcnn checkpoint=weights.pt", "model=smallcnn", "checkpoint=timm:resnet18"]
)
def test_a_model_that_does_not_name_its_data_is_refused(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(ARCHITECTURES["smallcnn"]((1, 28, 28), 10).state_dict(), "weights.pt")
    with pytest.raises(SystemExit):
        attack.main([*model.split(), "allow_chance=true"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "give data=NAME" in line
