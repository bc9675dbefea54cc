"""The task and the tools that every agent here has. Each tool says on standard output that it ran."""

TASK = "Find the height of the tower."


def search_web(query: str) -> str:
    """Searches the web.

    Args:
        query: What to look for.
    """
    print(f"ran: search_web {query}", flush=True)
    return f"Some pages about {query}."


def read_page(title: str) -> str:
    """Reads one page.

    Args:
        title: The page's title.
    """
    print(f"ran: read_page {title}", flush=True)
    return f"The text of {title}."


TOOLS = [search_web, read_page]

# The instructions of a team's agents.
LEAD = "You lead a small team. Hand the research to a colleague, and then answer the user."
RESEARCHER = "You are a researcher. Search, read what you find, and report the facts."
WRITER = "You are a writer. Check the facts that you are given, and write them up for a visitor."
