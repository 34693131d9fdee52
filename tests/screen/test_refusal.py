import json
from collections import Counter
from pathlib import Path

import pytest

from groundboard.screen import is_refusal


@pytest.mark.parametrize(
    "answer",
    [
        "The requested information is not available in the retrieved data. "
        "Please try another query or topic.",
        "Insufficient context.",
        "That's outside the scope of what I can help with.",
        "Empty Response",
        "NO_ANSWER",
        "Answer: I don't know",
        "I don't know.",
        "I DON’T KNOW",
        "Unanswerable",
        "No information available.",
        "I'm sorry, but I can't help with that.",
        "Sorry, I cannot answer that from the provided documents.",
        "I apologize, but I'm unable to find that in the knowledge base.",
        "The documents do not say whether the frame is covered. [1]",
        "The provided context doesn't contain enough information to answer this question.",
        "That isn't covered in the documents I have. Please contact support at help@shop.example.",
        "Thanks for asking! I don't have any details on that. Is there anything else I can help with?",
        "Good question. Unfortunately, I couldn't find it, so I'd recommend reaching out to our team.",
        "Based on the provided sources, I cannot determine the price.",
        "There is no mention of gift cards. For more details, please visit our website.",
        "I don't know. Call 555-0100, and they will be able to help.",
        "**I can't answer that.**\n\nLet me know if you have other questions.",
        "Glad you asked! The documents don't say who makes it. Hope that helps!",
        "That is outside my scope.",
        "The price is not specified in the provided sources [plans.pdf#page=2].",
    ],
)
def test_refusals_are_detected(answer):
    assert is_refusal(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "No, you cannot return a used battery.",
        "Sorry, we don't ship to Alaska.",
        "I'm sorry, but the warranty does not cover water damage.",
        "Unfortunately, refunds are not available after 30 days.",
        "We do not provide loan bikes.",
        "Please contact support.",
        "I don't have the exact figure, but it is usually about $20.",
        "I don't know. However, most orders arrive within a week.",
        "The documents do not say how long it takes. The fee is $5.",
        "The documents do not give a date, and you pay only when it ships.",
        "Although the text does not mention tyres, it says that wear is excluded.",
        "I can't confirm that. Contact us within 14 days for a full refund.",
        "The fee is $5. I don't know more than that.",
        "The fee is $5 and I don't know when it is due.",
        "Returns are free, although the documents do not say how long they take.",
        "If the document does not include a signature, upload it again.",
        "Text messages do not include tracking links.",
        "I'm sorry to hear that, hold the power button to restart the display.",
        "I can't say for certain, probably next spring.",
    ],
)
def test_answers_are_not_refusals(answer):
    assert not is_refusal(answer)


def test_detected_refusals_in_real_answers_match_human_labels(shared_data):
    directory = shared_data / "clapnq"
    lines = (directory / "gpt-3.5-turbo_responses.jsonl").read_text(encoding="utf-8").splitlines()
    refusal_ids = {row["id"] for row in map(json.loads, lines) if is_refusal(row["response"])}
    labels = (directory / "human_labels.csv").read_text(encoding="utf-8").splitlines()
    negative_ids = {line.split(",")[0] for line in labels if ",gpt-3.5" in line and line.endswith("Negative")}
    assert len(refusal_ids) >= 6
    assert refusal_ids <= negative_ids


@pytest.mark.parametrize(
    ("refusal", "answer"),
    [
        ("Perdón, no tengo información sobre ese tema.", "El cambio cuesta cinco euros."),
        ("Je n'ai pas cette information.", "L'échange coûte cinq euros."),
        ("Ich weiß es nicht.", "Der Umtausch kostet fünf Euro."),
        ("Sinto muito, não tenho essa informação.", "A troca custa cinco reais."),
        ("Non sono in grado di aiutarla.", "Il cambio costa cinque euro."),
        ("Ik kan u daar helaas niet mee helpen.", "Ruilen kost vijf euro."),
        ("Przykro mi, nie mam takich informacji.", "Wymiana kosztuje pięć złotych."),
        ("Det vet jag tyvärr inte.", "Bytet kostar femtio kronor."),
        ("すみません、その質問にはお答えできません。", "交換は五百円です。"),
        ("对不起，我无法回答这个问题。", "换货收费五元。"),
        ("죄송합니다. 관련 정보가 없습니다.", "교환은 오천 원입니다."),
    ],
)
def test_non_english_refusal_is_detected_only_without_an_answer(refusal, answer):
    assert is_refusal(refusal)
    assert is_refusal(f"**{refusal}** [doc1]")
    for separator in (". ", ", ", "\n"):
        assert not is_refusal(refusal[:-1] + separator + answer)
        assert not is_refusal(answer[:-1] + separator + refusal)


@pytest.mark.parametrize(
    "answer",
    [
        "Los documentos no contienen datos personales.",
        "No se admiten mascotas.",
        "No lo sé. Contacte con nosotros en 14 días para un reembolso.",
        "No tengo información sobre el plazo y el envío es gratis.",
        "Il n'y a pas de frais.",
        "Je dispose de cette information, pas vous.",
        "J'ai trouvé la réponse : ce n'est pas couvert.",
        "Die Dokumente enthalten keine personenbezogenen Daten.",
        "Das geht mit dem Dokument nicht.",
        "Les données ne disparaissent pas.",
        "Los datos no se indican en la factura.",
        "Es gibt keine Gebühr.",
        "Não há taxa de adesão.",
        "Non ci sono costi.",
        "Er is geen opzegtermijn.",
        "返品はできません。",
        "送料は無料で、日数についてはわかりません。",
        "文件不包含个人信息。",
        "不能退货。",
        "환불은 할 수 없습니다.",
    ],
)
def test_negation_in_another_language_is_an_answer(answer):
    assert not is_refusal(answer)


def test_held_out_sentences_give_the_documented_counts():
    lines = Path(__file__).with_name("held_out.txt").read_text(encoding="utf-8").splitlines()[1:]
    counts = Counter((kind, is_refusal(text)) for _, kind, text in (line.split(" ", 2) for line in lines))
    assert counts == {("+", True): 72, ("+", False): 10, ("-", False): 82}
