# Plain learning.
{}
