import pytest

import imbalance_plugin as imb


@pytest.fixture(params=["frame", "profile"])
def given(request):
    def stored(table, **options):
        profile = table.imbalance.profile("y" if "y" in table else None, **options)
        return imb.Profile.from_json(profile.to_json())

    return stored if request.param == "profile" else lambda table, **_: table
