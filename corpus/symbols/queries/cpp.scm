(class_specifier body: (_)) @definition.class
(alias_declaration name: (_) @name) @definition.class
[(lambda_expression) (friend_declaration)] @scope

(base_class_clause [(type_identifier) (qualified_identifier) (template_type)] @base)
(throw_statement) @raise
(for_range_loop declarator: (_) @binding)
(alias_declaration type: (_) @opaque)
(type_definition type: [(qualified_identifier) (template_type)] @opaque)

(field_declaration_list (using_declaration) @unlisted.function)
(field_declaration_list (using_declaration) @unlisted.variable)
