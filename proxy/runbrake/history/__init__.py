"""The conversation in a request: reading it, editing it for the model, and telling which run it continues.

An agent sends its whole history with every request. runbrake stores no copy of it, only digests and its own edits.

These words are used throughout:

- A **turn** is a message that the model wrote. A message's **position** is its index in the history, and a call's or a
  result's **place** is its index in its message.
- A **hidden turn** is a reply that the agent never got, for instance because all its calls were refused. The model was
  asked again, so it must go on reading that turn, and the answers that runbrake gave it, in every later request.
- An **anchor** finds a delivered turn again in a later request, so that its edit is made in the same place.
- A **scratchpad** is one user message in which an agent keeps its whole run, in place of a message a turn.
- A **chained** request leaves the history with the provider. It names the reply that it continues, its **parent**, and
  holds only what is new.

Reading a request:

    conversation    its messages, parsed only when they are needed
    findings        what has been worked out from them, for the next request to take over
    digests         how a message or a turn is recognised when it comes again
    reading         its calls and results, in the form that the core's rules take
    text_actions    calls that a model writes as text
    prompt          how many input tokens it can have

Editing what the model reads:

    edits           records how a delivered turn differs from what the model wrote; start here
    anchors         finds the turn that a recorded edit belongs to
    restoring       makes the recorded edits again
    scratchpad      makes them inside one growing message
    amendments      edits the agent's own messages, with `cleaning` to shorten a result
    room            ends a run that has too many edits, since none may be forgotten
    truncation      notices that the agent has dropped early turns
    carrying        takes a conversation's edits along to a new id

Telling where a request belongs:

    lineage         which delivered reply it continues, if it names no trajectory
    profile         its agent, its task and its text, alike in every format
    evidence        the notes that relate it to a trajectory
    quotes          whether it quotes a reply, with `landmarks` to find one text in another
    claims          the open calls whose work it may be doing
    weighing        what all its evidence comes to
    placing         which of its trajectory's conversations it is in, and in what role
    sender          what it may read and do there

Other uses of the history:

    critic_context  what a critic reads, with `critic_prompt` for the question and its answer
    transcript      the messages as they are exported

`compat` holds the habits of single frameworks.
"""
