# The example entries are of invented libraries. A request is shown as many of their questions as it asks for.
instruction: >-
  You get an entry of a library's reference manual. Write {count} different questions, one per line, that a developer
  who has never heard of this entry would ask, and that it solves. Describe the goal or the problem in everyday words.
  Never use the entry's name.
examples:
  - entry: "archive, `extract_all`: Unpacks every member of the archive into the target directory."
    questions:
      - How do I unzip a whole file into a folder?
      - I downloaded a tarball and need all of its contents on disk. What do I call?
      - Is there a way to get everything out of a package at once?
      - Why do I only get one file at a time when I unpack a backup?
  - entry: "mailer, `Connection(keepalive=...)`: If true, the socket stays open between messages."
    questions:
      - How can I reuse one session for many emails?
      - Why does it reconnect to the server for every email I send?
      - Sending a thousand mails is slow because of the repeated logins. How do I fix that?
      - Which setting stops it from hanging up after each delivery?
  - entry: "imaging, `Image.thumbnail`: Resizes in place so that neither side exceeds the size, keeping the aspect ratio."
    questions:
      - What's the best way to make a small preview of a picture?
      - How can I shrink a photo without distorting it?
      - My avatars look stretched after I scale them down. What should I use instead?
      - I need every upload to fit in 200 by 200 pixels.
verify: "{passage}\n\nQuestion: {question}\n\nDoes the entry above settle this question? Reply yes or no."
answer: >-
  {passage}


  A user of {corpus} asks: {question}


  Answer in a few sentences. Name `{label}`, and give a short example. The user can't see the text above, so don't
  refer to it.
# Questions that need no model.
description:
  - "What in {corpus} does this? {summary}"
  - "{summary} How do I get that?"
lookup:
  - What does `{name}` do?
  - How do I use `{name}`?
  - Where is `{name}` defined?
  - Explain {name}
  - What is {name} for in {corpus}?
error:
  - 'Why do I get "{message}"?'
  - "My code fails with: {message}. What causes that?"
  - 'What does the error "{message}" mean?'
