; What JavaScript and TypeScript share.
(function_declaration name: (_) @name) @definition.function
(generator_function_declaration name: (_) @name) @definition.function
(class_body (method_definition name: [(property_identifier) (private_property_identifier)] @name)
  @definition.function)
(variable_declarator name: (identifier) @name
  value: [(arrow_function) (function_expression)] @definition.function)
(class_declaration name: (_) @name) @definition.class
[(arrow_function) (function_expression) (generator_function) (class) (object)] @scope
(object (method_definition) @scope)

(program (lexical_declaration "const"
  (variable_declarator name: (identifier) @name value: (_) @value) @definition.variable))
(export_statement (lexical_declaration "const"
  (variable_declarator name: (identifier) @name value: (_) @value) @definition.variable))

(arrow_function parameter: (identifier) @parameter)
(class_declaration (decorator (_) @decorator)) @decorated
(export_statement (decorator (_) @decorator) declaration: (_) @decorated)
(throw_statement) @raise
(call_expression function: (_) @call)
(new_expression constructor: (_) @call)
(variable_declarator name: (_) @binding)
(for_in_statement left: (_) @binding)

; The module is not captured with each name: every match would stay open until `source`, in quadratic time.
(import_statement source: (string (string_fragment) @import.module)) @import.statement
(export_statement source: (string (string_fragment) @import.module)) @import.statement
(import_specifier name: (_) @import.name alias: (_)? @import.alias)
(export_specifier name: (_) @import.name alias: (_)? @import.alias)
(export_statement "*" @import.name)

(class_body (method_definition name: [(computed_property_name) (string) (number)] @unlisted.function))
