"""What a person is told when their role is not enough."""

from tests.team.support import START, staged, token_for


def test_a_route_for_applications_names_their_token():
    with staged() as stage:
        viewer = token_for(stage.api, "vic", "viewer")
        flag = stage.api.post("/ofrep/v1/evaluate/flags/r", json={}, headers=viewer)
        start = stage.api.post("/v1/rollouts", json=START, headers=viewer)
    assert (flag.status_code, start.status_code) == (403, 403)
    assert "the role operator or the ingest token, and vic" in flag.text
    assert "the role operator, and vic" in start.text
