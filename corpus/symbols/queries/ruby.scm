[(method name: (_) @name) (singleton_method name: (_) @name)] @definition.function
[(class name: (_) @name) (module name: (_) @name)] @definition.class
(assignment left: (constant) @name right: (_) @value) @definition.variable
(call !receiver method: (identifier) @_method arguments: (argument_list (simple_symbol) @name @definition.variable)
  (#match? @_method "^attr_(reader|writer|accessor)$"))
[(block) (do_block) (lambda)] @scope
(singleton_class value: (_) @_object (#not-eq? @_object "self")) @scope

(superclass [(constant) (scope_resolution)] @base)
((call !receiver method: (identifier) @_method) @raise (#match? @_method "^(raise|fail)$"))
([(body_statement (identifier) @raise) (then (identifier) @raise) (else (identifier) @raise)
  (block_body (identifier) @raise) (begin (identifier) @raise) (binary (identifier) @raise)
  (if_modifier body: (identifier) @raise) (unless_modifier body: (identifier) @raise)]
  (#match? @raise "^(raise|fail)$"))
(call !receiver method: (identifier) @call)
(call receiver: (_) method: (identifier) @call.member)
; A call without arguments has the syntax of a variable.
[(body_statement (identifier) @call.member) (then (identifier) @call.member) (argument_list (identifier) @call.member)
 (binary (identifier) @call.member) (interpolation (identifier) @call.member) (call receiver: (identifier) @call.member)
 (assignment right: (identifier) @call.member)]
(call receiver: (constant) @_class arguments: (_) @opaque (#eq? @_class "Class"))
(assignment left: (constant) right: [(constant) (scope_resolution)] @opaque)
