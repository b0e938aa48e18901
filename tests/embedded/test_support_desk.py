from embedded.example import desk

from retinue import Deny, Runner
from retinue.testing import ScriptedModel, call


def repeat_result(request):
    return request.messages[-1].text


def test_the_specialist_answers_from_the_data_file():
    model = ScriptedModel(call("transfer_to_orders"), call("look_up_order", order_id=1042), repeat_result)
    output = desk.run("Where is my order 1042?", model=model).output
    assert "espresso grinder" in output
    assert "March 14" in output


def test_an_unknown_order_is_reported_to_the_model():
    model = ScriptedModel(call("transfer_to_orders"), call("look_up_order", order_id=9), repeat_result)
    assert "There is no order 9" in desk.run("Where is order 9?", model=model).output


def test_a_refund_waits_for_approval_and_is_paid_once():
    refund = call("refund", order_id=1046)
    runner = Runner(
        desk, model=ScriptedModel(call("transfer_to_refunds"), refund, repeat_result, refund, repeat_result)
    )
    outputs = []
    for _ in range(2):
        paused = runner.run("Refund order 1046.", session_id="s")
        [request] = paused.pending
        assert (request.kind, request.tool, request.arguments) == ("approval", "refund", {"order_id": 1046})
        outputs.append(runner.resume(paused.run_id, answers={request.id: True}).output)
    assert outputs[0] == "Refunded $37.25 for the ceramic teapot."
    assert "already been refunded" in outputs[1]


def test_a_denied_refund_is_not_paid():
    runner = Runner(
        desk, model=ScriptedModel(call("transfer_to_refunds"), call("refund", order_id=1046), repeat_result)
    )
    paused = runner.run("Refund order 1046.")
    result = runner.resume(paused.run_id, answers={paused.pending[0].id: Deny("too late")})
    assert "too late" in result.output
    assert "refunded" not in result.state
