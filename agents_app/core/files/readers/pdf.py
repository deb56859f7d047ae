"""Counts a PDF's pages, and extracts its text."""

from typing import Any

import pypdfium2 as pdfium


def read(content: bytes, *, max_pages: int, max_characters: int) -> dict[str, Any]:
    try:
        document = pdfium.PdfDocument(content)
        if (pages := len(document)) > max_pages:
            return {"problem": f"It has {pages:,} pages. The limit is {max_pages}. Send only the pages that matter."}
        document.init_forms()
        texts = [_text(document, index)[: max_characters + 1] for index in range(pages)]
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            return {"problem": "The PDF is encrypted, and needs a password. Send a copy without one."}
        return {"problem": "The PDF is damaged or incomplete."}
    marked = (f"[Page {number}]\n{text or '[This page has no text.]'}" for number, text in enumerate(texts, 1))
    return {
        "text": "\n\n".join(marked)[: max_characters + 1] if any(texts) else "",
        "pages": pages,
        "encrypted": pdfium.raw.FPDF_GetSecurityHandlerRevision(document) != -1,
    }


def _text(document: Any, index: int) -> str:
    page = document[index]
    bounds = page.get_bbox()  # Flattening forgets a size that the page inherited.
    if document.formenv:
        # What was typed into a form is not part of the page's text until the page is flattened and opened again.
        pdfium.raw.FPDFPage_Flatten(page, pdfium.raw.FLAT_NORMALDISPLAY)
        page.close()
        page = document[index]
    text: str = page.get_textpage().get_text_bounded(*bounds)
    page.close()
    # PDFium writes the hyphen of a word that was split between lines as U+0002.
    return text.replace("\r\n", "\n").replace("\x02", "-").strip()
