"""Every string of the widget. Its template and its scripts have none of their own."""

from django.utils.translation import gettext as _

from ..conversations import MAX_CHARACTERS, MAX_FILE_BYTES, MAX_FILES


def translated() -> dict[str, str]:
    """Return the strings in the active language. The scripts fill in `{name}`."""
    file_limits = {"files": MAX_FILES, "megabytes": MAX_FILE_BYTES // 10**6}
    return {
        "title": _("Assistant"),
        "greeting": _("Hello! How can I help?"),
        "open": _("Open the chat"),
        "open_unread": _("Open the chat. There is a new reply."),
        "close": _("Close the chat"),
        "new": _("New conversation"),
        "earlier": _("Earlier conversations"),
        "none_earlier": _("Your conversations will be listed here."),
        "unfinished": _("In progress"),
        "messages": _("Messages"),
        "latest": _("Go to the latest message"),
        "you": _("You said:"),
        "assistant": _("The assistant said:"),
        "working": _("Working on it…"),
        "sources": _("Sources"),
        "retry": _("Try again"),
        "good": _("Good answer"),
        "bad": _("Bad answer"),
        "note": _("Tell us more (optional)"),
        "send_note": _("Send feedback"),
        "thanks": _("Thank you for your feedback."),
        "message": _("Message"),
        "placeholder": _("Write a message…"),
        "answer_placeholder": _("Write your answer…"),
        "send": _("Send"),
        "stop": _("Stop"),
        "attach": _("Attach files"),
        "attached": _("Attached {name}"),
        "remove": _("Remove {name}"),
        "file_limits": _("A message may have %(files)s files of %(megabytes)s MB each.") % file_limits,
        "not_attached": _("{name} was not attached."),
        "attach_again": _("Your message was not sent. Please attach its files again."),
        "too_long": _("A message may have at most %(most)s characters.") % {"most": MAX_CHARACTERS},
        "too_large": _("The request is too large."),
        "unsent": _("Not sent yet. It will be sent when the connection is back."),
        "offline": _("Reconnecting…"),
        "failed": _("That did not work. Please try again."),
        "logged_out": _("Please log in to chat."),
        "log_in": _("Log in"),
        "session_ended": _("Your session has changed, so the earlier conversation was closed."),
        "needs_script": _("This chat needs JavaScript."),
    }
