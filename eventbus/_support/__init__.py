"""Small tools that every other part uses. They know nothing about runs or buses."""
