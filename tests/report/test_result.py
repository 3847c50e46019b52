"""The order of a verdict."""

import copy

from bfgrn.report.result import Result, Severity


def test_the_weightiest_sentence_comes_first_and_equals_keep_their_order():
    result = Result(["detail"])
    result.say("evidence", Severity.EVIDENCE)
    result.say("answer", Severity.ANSWER)
    result.say("more detail")
    assert result.trusted
    result.doubt("doubt")
    result = Result(**vars(copy.deepcopy(result)))
    result.doubt("failure", Severity.FAILURE)
    result.doubt("more doubt")
    assert result.verdict == ["failure", "doubt", "more doubt", "answer", "evidence", "detail", "more detail"]
    assert not result.trusted
