"""The estimator that serves any data set: Zelinka's regression, in the cells of Bilbro's net."""
