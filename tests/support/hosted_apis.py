"""How hosted APIs refuse a request, in the forms that their users report. Each gives a status and a body, or None."""

from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

OPENAI_FIELDS = frozenset(CompletionCreateParamsNonStreaming.__annotations__)


def _error(message, status=400):
    return status, {"error": {"message": message, "type": "invalid_request_error"}}


def openai_chat(request):
    if unknown := sorted(request.keys() - OPENAI_FIELDS):
        return _error(f"Unrecognized request arguments supplied: {', '.join(unknown)}")
    return None


def openai_reasoning(request):
    """Names one fault at a time."""
    if unknown := sorted(request.keys() - OPENAI_FIELDS):
        return _error(f"Unknown parameter: '{unknown[0]}'.")
    if "max_tokens" in request:
        return _error("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if request.get("temperature", 1) != 1:
        return _error(f"Unsupported value: 'temperature' does not support {request['temperature']} with this model.")
    return None


def gemini(request):
    if unknown := request.keys() - (OPENAI_FIELDS - {"seed", "frequency_penalty"}):
        lines = (f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown)
        return 400, [{"error": {"code": 400, "message": "\n".join(lines), "status": "INVALID_ARGUMENT"}}]
    return None


def mistral(request):
    if unknown := request.keys() - (OPENAI_FIELDS - {"seed", "max_completion_tokens"}):
        detail = [{"type": "extra_forbidden", "loc": ["body", name], "input": request[name]} for name in unknown]
        return 422, {"object": "error", "message": {"detail": detail}}
    return _error("Expected last role User or Tool") if request["messages"][-1]["role"] == "assistant" else None


def says_nothing(request):
    return _error("Bad request") if request.keys() - OPENAI_FIELDS else None


def quotes_the_request(request):
    return _error(f"Invalid request: {request}") if request.keys() - OPENAI_FIELDS else None
