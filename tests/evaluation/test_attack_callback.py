import pytest
import torch
from linear_task import Own, linf_distances, sample
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader, TensorDataset

import tracenorm
from tracenorm import FGSM, PGD, AttackCallback, Auto

IMAGES, LABELS = sample(61)
DISTANCES = linf_distances(IMAGES, LABELS)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


def loader(images=IMAGES, **settings):
    return DataLoader(TensorDataset(images, LABELS), batch_size=8, **settings)


def run_test(callback, module=None, data=None, accelerator="cpu", **settings):
    trainer = Trainer(accelerator=accelerator, callbacks=[callback], **QUIET, **settings)
    return trainer.test(module or Own(), data or loader(), verbose=False)[0]


def accuracy_at(eps, count=None):
    return pytest.approx((DISTANCES[:count] > eps).float().mean().item())


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_default_trainer_gives_the_closed_form_accuracy(accelerator):
    callback = AttackCallback(Auto(0.01), radii={"auto": ["5/255", 0.01]})
    logged = run_test(callback, accelerator=accelerator, devices=1)
    assert logged["test/auto@0.01/clean_accuracy"] == accuracy_at(0)
    assert logged["test/auto@0.01/robust_accuracy"] == accuracy_at(0.01)
    assert callback.tallies["auto"][0].outcomes["robust"].tolist() == (DISTANCES > 5 / 255).tolist()


def test_attacks_of_one_class_keep_apart_and_samples_limits_the_images():
    logged = run_test(AttackCallback([FGSM(0), FGSM(0.4)], samples=20))
    assert logged["test/fgsm/robust_accuracy"] == accuracy_at(0, 20)
    assert logged["test/fgsm_1/robust_accuracy"] == 0


def test_training_is_the_same_with_the_callback_which_skips_the_sanity_check_and_resting_epochs():
    attacked = []

    class Counting(AttackCallback):
        def report(self, pl_module, stage):
            attacked.append((stage, pl_module.current_epoch, len(self.tallies["pgd"][0].outcomes["index"])))

    def fit(*callbacks):
        torch.manual_seed(0)
        module = Own()
        trainer = Trainer(accelerator="cpu", max_epochs=4, precision="bf16-mixed", callbacks=list(callbacks), **QUIET)
        trainer.fit(module, loader(shuffle=True), loader())
        return module.net.weight

    assert torch.equal(fit(), fit(Counting(PGD(0.01, 3), every_n_epochs=2)))
    assert attacked == [("val", 1, 61), ("val", 3, 61)]


def test_two_processes_count_an_odd_number_of_images_once():
    logged = run_test(AttackCallback(Auto(0.01)), devices=2, strategy="ddp_spawn")
    assert logged["test/auto/clean_accuracy"] == accuracy_at(0)
    assert logged["test/auto/robust_accuracy"] == accuracy_at(0.01)


def test_an_untrusted_figure_is_logged_as_such():
    with pytest.warns(UserWarning, match="cannot be trusted"):
        assert run_test(AttackCallback(PGD(0.05)), Own(blocked=True))["test/pgd/trusted"] == 0


def test_normalised_images_are_refused():
    with pytest.raises(tracenorm.InputError, match=r"\[0, 1\]"):
        run_test(AttackCallback(FGSM(0.1)), data=loader(IMAGES * 8 - 4))


def test_during_fit_the_checks_are_left_out_and_trust_is_not_claimed(recwarn):
    callback = AttackCallback(PGD(0.01, 3))
    trainer = Trainer(accelerator="cpu", max_epochs=1, limit_train_batches=1, callbacks=[callback], **QUIET)
    trainer.fit(Own(), loader(), loader())
    assert trainer.callback_metrics["val/pgd/trusted"] == 0 and callback.tallies["pgd"][0].flags == ["not_checked"]
    assert not [each for each in recwarn if "trusted" in str(each.message)]
    assert trainer.validate(Own(), loader(), verbose=False)[0]["val/pgd/trusted"] == 1
