(function_declaration name: (_) @name) @definition.function
(class_declaration name: (_) @name) @definition.class
(object_declaration name: (_) @name) @definition.class
(type_alias type: (_) @name) @definition.class
(companion_object) @definition.container
(enum_entry (identifier) @name) @definition.variable
(property_declaration (variable_declaration (identifier) @name)) @definition.variable
[(lambda_literal) (anonymous_function) (object_literal) (secondary_constructor) (anonymous_initializer)] @scope

; A supertype with a constructor call is a class. One without is a class or an interface.
(class_declaration (delegation_specifiers (delegation_specifier (constructor_invocation (user_type) @base))))
(object_declaration (delegation_specifiers (delegation_specifier (constructor_invocation (user_type) @base))))
(delegation_specifier [(user_type) (explicit_delegation)] @opaque)
(object_literal (delegation_specifiers) @opaque)
(companion_object (delegation_specifiers) @opaque)
(type_alias (user_type) @opaque)
(import "as") @opaque
(throw_expression) @raise
(call_expression . (_) @call)
(for_statement [(variable_declaration) (multi_variable_declaration)] @binding)
(property_declaration (multi_variable_declaration) @binding)

(class_parameter ["val" "var"]) @unlisted.variable
