# `study` wordings reach training. `exam` wordings never do.
location:
  study:
    - Where is `{name}` defined?
    - Which file defines `{name}`?
    - In which file does `{name}` live?
    - Give the path of the file that contains the definition of `{name}`.
    - I need to edit `{name}`. What file should I open?
    - Locate `{name}` in the source.
    - "`{name}` is implemented in which file?"
    - Find the source file of `{name}`.
    - Tell me where the code for `{name}` is.
    - What is the location of `{name}`?
  exam:
    - What source file holds `{name}`?
    - Where in the repository can I find `{name}`?
signature:
  study:
    - What parameters does `{name}` take?
    - List the parameters of `{name}` in order.
    - What is the signature of `{name}`?
    - Which arguments does `{name}` accept?
    - I want to call `{name}`. What are its arguments?
    - Name each parameter of `{name}`.
    - "`{name}` is called with which parameters?"
    - Give the argument names of `{name}`.
    - What do I pass to `{name}`?
    - Show the parameter list that `{name}` declares.
  exam:
    - Which parameters are in the signature of `{name}`?
    - Tell me the arguments that `{name}` expects, in order.
default:
  study:
    - What is the default value of `{detail}` in `{name}`?
    - In `{name}`, what does `{detail}` default to?
    - If I call `{name}` without `{detail}`, what value is used?
    - Give the default for the `{detail}` parameter of `{name}`.
    - "`{name}` has a parameter `{detail}`. What is its default?"
    - What value does `{detail}` have when it is not passed to `{name}`?
    - Which default does `{name}` set for `{detail}`?
    - Tell me the default of the argument `{detail}` of `{name}`.
    - For `{name}`, what is `{detail}` unless I set it?
    - When `{detail}` is left out, what does `{name}` use by default?
  exam:
    - By default, what is `{detail}` set to in `{name}`?
    - What default does `{name}` give its `{detail}` argument?
base:
  study:
    - What is the base class of `{name}`?
    - Which class does `{name}` inherit from?
    - What does `{name}` extend?
    - Name the direct parent of the class `{name}`.
    - "`{name}` is a subclass of what?"
    - Give the superclass of `{name}`.
    - From what is `{name}` derived?
    - List the direct bases of `{name}`.
    - I am reading the class `{name}`. What is its parent class?
    - Tell me what `{name}` subclasses.
  exam:
    - Which parent class does `{name}` derive from?
    - What does the class `{name}` directly inherit?
raises:
  study:
    - What exception does `{name}` raise?
    - Which error is raised in the body of `{name}`?
    - Name the exception that `{name}` throws.
    - What does `{name}` raise when it fails?
    - "`{name}` raises which exception class?"
    - I am calling `{name}`. What exception of its own should I catch?
    - Give the type of error that `{name}` itself raises.
    - Which exception comes from a raise in `{name}`?
    - If `{name}` gives up, what error does it throw?
    - Tell me the exception raised by `{name}`.
  exam:
    - What kind of exception can `{name}` itself throw?
    - Which error class does the code of `{name}` raise?
docstring:
  study:
    - 'Which symbol is documented as "{detail}"?'
    - 'What has the docstring "{detail}"?'
    - 'Name the function or class described by: "{detail}"'
    - '"{detail}" Which definition does this describe?'
    - 'I remember documentation that said "{detail}" What was it for?'
    - 'Find the symbol whose docs say "{detail}"'
    - 'Whose docstring begins "{detail}"?'
    - 'Give the name that goes with this description: "{detail}"'
    - 'The docs read "{detail}" What is being documented?'
    - 'Tell me which function or class has the summary "{detail}"'
  exam:
    - 'Which function or class carries the description "{detail}"?'
    - 'Identify the symbol with this docstring: "{detail}"'
import:
  study:
    - What is the shortest module path from which `{name}` can be imported?
    - Which is the outermost package that re-exports `{name}`?
    - "Complete the shortest import: from ... import `{name}`"
    - Name the top-most package that exposes `{name}`.
  exam:
    - I want the shortest import of `{name}`. Which package do I take it from?
methods:
  study:
    - Which public methods does the class `{name}` itself define?
    - List the public methods written in the body of `{name}`.
    - Not counting inherited ones, what are the public methods of `{name}`?
    - Name every public method declared in `{name}`.
  exam:
    - What public methods appear in the definition of `{name}`?
fields:
  study:
    - Which public fields does the body of `{name}` declare?
    - List the public class-level attributes of `{name}`.
    - Not counting inherited ones, what public fields are declared directly in `{name}`?
    - Name every public attribute declared at class level in `{name}`.
  exam:
    - What public fields appear directly in the class body of `{name}`?
subclasses:
  study:
    - Outside the tests, which classes inherit directly from `{name}`?
    - List the direct subclasses of `{name}`, leaving out tests.
    - What extends `{name}` directly in the library's own code?
    - Name every direct child class of `{name}` in the non-test code.
  exam:
    - Ignoring tests, what are the immediate subclasses of `{name}`?
overrides:
  study:
    - Which class defines the method that `{name}` overrides?
    - "`{name}` overrides a method. In which ancestor is that method?"
    - Name the nearest ancestor whose method is replaced by `{name}`.
    - Whose implementation does `{name}` override?
  exam:
    - The method `{name}` takes the place of one from which class?
caller:
  study:
    - Name a function that calls `{name}`.
    - Give one caller of `{name}`.
    - From which function is `{name}` called? One is enough.
    - I am changing `{name}`. Name one function that uses it.
  exam:
    - What is one function whose body invokes `{name}`?
callee:
  study:
    - Name a function of this codebase that `{name}` calls.
    - Give one of this project's functions that is called in `{name}`.
    - Which helper from this codebase does `{name}` use? One is enough.
    - "`{name}` calls other functions of the project. Name one."
  exam:
    - What is one project function invoked in the body of `{name}`?
constant:
  study:
    - What is the value of `{name}`?
    - What is the constant `{name}` set to?
    - Give the value assigned to `{name}`.
    - "`{name}` equals what?"
  exam:
    - Which value does the source give `{name}`?
members:
  study:
    - What are the members of the enum `{name}`?
    - List the names in the enumeration `{name}`.
    - Which members does `{name}` have?
    - Name every variant of `{name}`.
  exam:
    - The enum `{name}` consists of which names?
decorators:
  study:
    - Which decorators are applied to `{name}`?
    - What is `{name}` decorated with?
    - List the decorators on `{name}`.
    - Name every decorator written above `{name}`.
  exam:
    - The definition of `{name}` carries which decorators?
tests:
  study:
    - Name a test file that uses `{name}`.
    - Give one file of tests that imports `{name}`.
    - Where is `{name}` used in the tests? One file is enough.
    - I changed `{name}`. Name one test file that I should run.
  exam:
    - What is one test file in which `{name}` appears?
message:
  study:
    - 'Which function raises an error that begins "{detail}"?'
    - 'I got the error "{detail}". Which function did it come from?'
    - 'Name the function that fails with "{detail}"'
    - 'My log says "{detail}". What raised that?'
  exam:
    - 'An exception message starts with "{detail}". In which function is it thrown?'
base_file:
  study:
    - Which file defines the base class of `{name}`?
    - Where is the parent class of `{name}` defined?
    - "`{name}` extends a class. What file is that class in?"
    - Give the path of the file that holds the superclass of `{name}`.
  exam:
    - In what source file would I find the class that `{name}` derives from?
error_base:
  study:
    - What is the base class of the exception that `{name}` raises?
    - "`{name}` raises an error. Which class does that error inherit from?"
    - Name the parent class of the error thrown by `{name}`.
    - Which superclass would catch the exception of `{name}`? Give the nearest.
  exam:
    - The exception class used in the body of `{name}` derives directly from what?
