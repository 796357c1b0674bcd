(method_declaration name: (_) @name) @definition.function
(local_function_statement name: (_) @name) @definition.function
(class_declaration name: (_) @name) @definition.class
(struct_declaration name: (_) @name) @definition.class
(interface_declaration name: (_) @name) @definition.class
(record_declaration name: (_) @name) @definition.class
(delegate_declaration name: (_) @name) @definition.class
(enum_declaration name: (_) @name) @definition.enum
(enum_member_declaration name: (_) @name value: (_)? @value) @definition.variable
(property_declaration name: (_) @name) @definition.variable
(event_declaration name: (_) @name) @definition.variable
(field_declaration (variable_declaration (variable_declarator name: (_) @name) @definition.variable))
(event_field_declaration (variable_declaration (variable_declarator name: (_) @name) @definition.variable))
[(lambda_expression) (anonymous_method_expression) (constructor_declaration) (destructor_declaration)
 (operator_declaration) (conversion_operator_declaration) (indexer_declaration) (extension_declaration)
 (union_declaration)] @scope

(interface_declaration (base_list [(identifier) (qualified_name) (generic_name)] @base))
; Only a class's first base type can be a class, and only its name distinguishes it from an interface.
(class_declaration (base_list . (_) @base) (#not-match? @base "^([\\w.:]+[.:])?I[A-Z]"))
(record_declaration (base_list . (_) @base) (#not-match? @base "^([\\w.:]+[.:])?I[A-Z]"))
[(throw_statement) (throw_expression)] @raise
(invocation_expression function: (_) @call)
(local_declaration_statement (variable_declaration (variable_declarator name: (_) @binding)))
(foreach_statement left: (_) @binding)
(using_directive name: (_)) @opaque

(declaration_list (extension_declaration)) @unlisted.function
