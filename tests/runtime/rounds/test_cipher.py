"""The envelope and the token's codec, as other parts of the runtime and `mcpdev` use them."""

import pytest

from app.runtime.rounds.flow import Flow, describe_flow
from app.runtime.rounds.keys import StaticKeyRing
from app.runtime.rounds.token import Binding, RequestStateCodec
from app.runtime.wire.errors import InvalidStateError
from app.runtime.wire.principal import ANONYMOUS

BINDING = Binding("tools/call", "pay", {}, ANONYMOUS)
codec = RequestStateCodec(StaticKeyRing(["k" * 32]), ("server", "stack"), 900, 3600)


def test_cipher_decrypts_only_with_the_same_associated_data():
    token = codec.cipher.encrypt(b"payload", b"session")
    assert codec.cipher.decrypt(token, b"session") == b"payload"
    with pytest.raises(InvalidStateError):
        codec.cipher.decrypt(token, b"mailbox")
    with pytest.raises(InvalidStateError):
        codec.open(token, BINDING)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("character", "+/")
def test_standard_base64_character_is_rejected_without_a_warning(character):
    with pytest.raises(InvalidStateError):
        codec.cipher.decrypt(character + codec.cipher.encrypt(b"payload", b"")[1:], b"")


def test_token_with_unknown_field_is_rejected():
    class LaterFlow(Flow):
        def to_dict(self):
            return {"later_field": 1}

    with pytest.raises(InvalidStateError) as error:
        codec.open(codec.seal(LaterFlow(), BINDING), BINDING)
    assert "later release" in error.value.cause


def test_describe_flow_lists_questions_answers_and_steps():
    failure = {"$type": "failed", "class": "builtins:KeyError", "args": []}
    flow = Flow(
        pending={"confirm": "id2"},
        answers={"id1": ["name", {"action": "decline"}]},
        steps={"quote #1#digest.1": 5, "charge#digest.1": failure},
    )
    description = describe_flow(codec.open(codec.seal(flow, BINDING), BINDING))
    assert description["round"] == 2
    assert description["questions"] == ["confirm"]
    assert description["answers"] == [{"key": "name", "response": {"action": "decline"}}]
    assert description["steps"] == [
        {"name": "quote #1", "status": "completed", "record": 5},
        {"name": "charge", "status": "failed", "record": failure},
    ]
