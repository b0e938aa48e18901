import io

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from retinue.testing import ScriptedModel

TOPICS = ("dog puppy hound", "car vehicle truck", "money refund cash", "parcel delivery package")


class Topics:
    """An embedder that knows a few synonyms. `shift` makes it another model, with vectors of the same size."""

    def __init__(self, shift=0):
        self.shift, self.seen = shift, []

    def __call__(self, texts):
        self.seen += texts
        rows = [[sum(word in text.lower() for word in topic.split()) for topic in TOPICS] for text in texts]
        return [row[self.shift :] + row[: self.shift] for row in rows]

    def saw(self, word):
        return sum(word in text for text in self.seen)


def ids(hits):
    return [hit.id for hit in hits]


def pdf(*pages, password=None):
    def named(**fields):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in fields.items()}
        )

    writer = pypdf.PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = named(Font=named(F=named(Type="/Font", Subtype="/Type1", BaseFont="/Courier")))
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(data := io.BytesIO())
    return data.getvalue()


def obedient(**calls):
    """A model that makes the call which the user's message names, and then answers with its result."""

    def respond(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else calls.get(last.text, "Fine.")

    return ScriptedModel(respond=respond)
