"""Replaces the trials of a study, since Optuna does not allow a finished trial to change.

The new trials are written to a staging study first. The study is deleted only once that is
complete, so an interruption at any point loses nothing.
"""

from collections.abc import Iterable
from contextlib import suppress

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from .database import to_storable_key

STAGING_SUFFIX = " (ina staging)"
#: A system attribute of the staging study, which is set after its last trial.
COMPLETE_KEY = "ina:complete_staging_study"


def replace_trials(
    storage: BaseStorage, study: optuna.Study, trials: Iterable[FrozenTrial]
) -> None:
    """Recreate `study` with its attributes and with `trials`. It must then be loaded again."""
    staging_name = to_storable_key(study.study_name, STAGING_SUFFIX)
    staging_id = _copy_study(storage, study, staging_name, trials)
    storage.set_study_system_attr(staging_id, COMPLETE_KEY, True)
    finish_replacement(storage, study.study_name)


def finish_replacement(storage: BaseStorage, study_name: str) -> None:
    """If the study has a staging study, apply that if it is complete, and then delete it."""
    staging_name = to_storable_key(study_name, STAGING_SUFFIX)
    try:
        staging_id = storage.get_study_id_from_name(staging_name)
    except KeyError:
        return
    if COMPLETE_KEY in storage.get_study_system_attrs(staging_id):
        staging_study = optuna.load_study(study_name=staging_name, storage=storage)
        with suppress(KeyError):  # An interrupted call has deleted it.
            optuna.delete_study(study_name=study_name, storage=storage)
        _copy_study(storage, staging_study, study_name, staging_study.get_trials(deepcopy=False))
    storage.delete_study(staging_id)


def _copy_study(
    storage: BaseStorage, source: optuna.Study, name: str, trials: Iterable[FrozenTrial]
) -> int:
    """Create a study with the directions and attributes of `source`, and return its id."""
    source_id = storage.get_study_id_from_name(source.study_name)
    study_id = storage.create_new_study(source.directions, name)
    for key, value in storage.get_study_system_attrs(source_id).items():
        if key != COMPLETE_KEY:
            storage.set_study_system_attr(study_id, key, value)
    for key, value in source.user_attrs.items():
        storage.set_study_user_attr(study_id, key, value)
    for trial in trials:
        storage.create_new_trial(study_id, template_trial=trial)
    return study_id
