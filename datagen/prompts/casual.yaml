# Loose wordings for practice, and the pieces that are put around any of them.
before:
  - "quick question: "
  - "hey, "
  - "remind me, "
  - "in {corpus}, "
  - "{corpus}: "
  - "sorry, one more: "
  - "I forget. "
  - "I'm new to this codebase. "
  - "Reviewing a pull request and I can't tell from the diff. "
  - "writing a wrapper for our service, so "
  - "trying to mock this in a unit test - "
  - "Our build broke after the upgrade. "
  - "I'm stepping through a stack trace and got lost, "
  - "need this for the migration guide: "
  - "my editor's go-to-definition is broken, "
  - "We subclass a few things in our plugin. "
  - "before I add type stubs, "
  - "chasing a bug in production; "
after:
  - " thanks"
  - " Just the short answer please."
  - " I need it for a patch."
  - " (can't find it in the docs)"
  - " I want to set a breakpoint."
  - " Writing a test around it."
  - " in {corpus}"
  - " so I can handle it properly in our own code"
members:
  - "the {name} method of {owner}"
  - "{owner}'s {name}"
  - "{name} on {owner}"
  - "{name}() in the {owner} class"
  - "{owner}#{name}"
  - "the {owner} {name} method"
  - "{owner}.{name}()"
wordings:
  location:
    - where is `{name}`
    - "`{name}` - which file?"
    - what module has `{name}` in it
    - can't find `{name}`, what's the path?
    - point me to the definition of `{name}`
    - I'd like to read the source of `{name}`. Where do I look?
    - file for `{name}`?
    - where does `{name}` get declared
  signature:
    - "`{name}` params?"
    - what args does `{name}` want
    - how do I call `{name}`, what goes in
    - I'm overriding `{name}` and need its parameter names.
    - what can be passed into `{name}`?
    - argument order for `{name}`
    - got a TypeError calling `{name}`. What does it take?
    - spell out the inputs of `{name}`
  default:
    - "`{name}` `{detail}` default?"
    - default `{detail}` for `{name}`
    - what's `{detail}` if I skip it in `{name}`
    - I never pass `{detail}` to `{name}`. What do I get?
    - is `{detail}` on or off by default in `{name}`? exact value please
    - calling `{name}` and omitting `{detail}`, what does it fall back to
    - what does `{name}` assume for `{detail}`?
    - "`{detail}` is optional on `{name}`, right? what value does it start with"
  base:
    - "`{name}` inherits from?"
    - parent of `{name}`
    - what's `{name}` built on, class-wise
    - what sits directly above `{name}` in the hierarchy?
    - I need an isinstance check. What's the base of `{name}`?
    - is `{name}` a subclass of something? which class
    - what comes after the name in the class line of `{name}`
  raises:
    - what does `{name}` throw
    - "`{name}` blows up with what exception?"
    - which error do I catch around `{name}`
    - I want a try block around `{name}`. Which exception type?
    - what error type comes out of `{name}` on bad input
    - exception raised in `{name}`?
  docstring:
    - 'docs say "{detail}" what is that'
    - "which thing is described as: {detail}"
    - "saw '{detail}' in a tooltip, what's it called"
    - 'looking for whatever is documented with "{detail}", name?'
    - "the comment on it goes {detail} - which function or class is it?"
    - '"{detail}" - whose doc is this'
    - 'I lost the name, but its description was something like "{detail}"'
